"""The table of recipes, and the plan that a recipe, the settings and the data come to."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.data.augmentation import Augmentation
from tfnoise.models.backbones.backbone import Network
from tfnoise.models.classifier import Blueprint
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.settings.choices import RECIPES, recipe_revision
from tfnoise.settings.training import RunSettings
from tfnoise.training.devices import CPU_PASS_BYTES
from tfnoise.training.methods.method import Method
from tfnoise.training.optimizers import SGD, Adam, Muon, Rule, RuleFor

_PLAIN, _STRONG_SHIFT = Method(), 4
_MANY_LABELS_FACTOR = 1.8


@dataclass(frozen=True)
class Recipe:
    name: str
    epochs: float
    batch_size: Callable[[int], int]  # from the number of training images
    rate: Callable[[Network, int], float]  # the peak, from the batch size
    schedule: Callable[[tf.Tensor], tf.Tensor]  # the share of the peak, from the share of the steps that are done
    rule: RuleFor
    augmentation: Augmentation
    label_smoothing: float = 0.0
    warms_decoder: bool = False
    least_steps: int = 0  # unless the user sets the epochs
    tensor_factor: float = 1.0  # a tensor head learns more slowly, and gets this many times the epochs
    widens: bool = False  # takes the network's wider form, if it has one
    mirrors: bool = False  # the classifier scores each image and its mirror image
    shrunk_share: float = 0.0  # of the steps, from the first, that see smaller images
    is_published: bool = False  # a paper's, which mirrors whatever the data
    searches_rate: bool = False  # starting from `rate`, unless the user gives one
    revision: int = 1  # part of a run's identity: raise it when the results change

    @property
    def has_linear_decoder(self) -> bool:
        return self.rule is _linear_decoder_rule


def _tenths_at(*milestones: float) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda done: 0.1 ** sum(tf.cast(done >= milestone, tf.float64) for milestone in milestones)


def _papers_rule(name: str, axes: int) -> Rule:
    return SGD(momentum=0.9, decay=1e-4)


def _fast_rule(name: str, axes: int) -> Rule:
    """Muon for the backbone's kernels. A decoder is warmed up before training, so it needs little change."""
    if name.startswith("head.deconv") and axes > 1:
        return Muon(0.03)
    if name.startswith("classifier."):  # VGG's dense layers, which are too large to orthogonalise
        return Adam(0.002)
    if name.startswith("head.output"):
        return Adam(0.03)
    return Muon() if axes > 1 and not name.startswith("head.") else Adam(0.1)


def _linear_decoder_rule(name: str, axes: int) -> Rule | None:
    """A decoder that trains spends its few weights on the easy classes: its loss falls, and so does the accuracy."""
    if name.startswith("head.deconv"):
        return None
    return Muon(0.5) if name == "head.dense.weight" else _fast_rule(name, axes)


FAST = Recipe(
    name="fast",
    epochs=5,
    batch_size=lambda images: min(256, max(32, 2 ** int(math.log2(images / 64)))),
    rate=lambda network, batch_size: 0.1,
    schedule=lambda done: 1 - done,
    rule=_fast_rule,
    augmentation=Augmentation(shift=2, padding="reflect", alternate_flips=True),
    label_smoothing=0.2,
    warms_decoder=True,
    least_steps=300,
)
ACCURATE = dataclasses.replace(
    FAST,
    name="accurate",
    epochs=8,
    rate=lambda network, batch_size: 0.08,
    least_steps=1000,
    tensor_factor=1.5,
    widens=True,
    mirrors=True,
    shrunk_share=0.5,
)
CIFAR = Recipe(
    name="cifar",
    epochs=300,
    batch_size=lambda images: 128,
    rate=lambda network, batch_size: 0.1,
    schedule=_tenths_at(1 / 2, 3 / 4),
    rule=_papers_rule,
    augmentation=Augmentation(shift=4),
    is_published=True,
)
IMAGENET = Recipe(
    name="imagenet",
    epochs=90,
    batch_size=lambda images: 512,
    rate=lambda network, batch_size: network.imagenet_rate * batch_size / 256,
    schedule=_tenths_at(1 / 3, 2 / 3),
    rule=_papers_rule,
    augmentation=Augmentation(resized_crop=True),
    is_published=True,
)


def _adam(mode: str, first_rate: float, **changes: Any) -> Recipe:
    changes |= {"rate": lambda network, batch_size: first_rate, "rule": lambda name, axes: Adam()}
    return dataclasses.replace(FAST, name=mode, epochs=10, label_smoothing=0.0, searches_rate=True, **changes)


FEATURES = _adam("features", 3e-4, batch_size=lambda images: 256, least_steps=100)
FULL = _adam("full", 3e-4, least_steps=100)
SCRATCH = _adam("scratch", 3e-3)


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    epochs: float
    steps: int
    batch_size: int
    passes: int  # micro-batches that each replica accumulates in a step
    peak_rate: float
    method: Method
    traces: bool = False
    class_shares: tuple[float, ...] | None = None  # of the training images, where classes are to count equally

    def rate(self, step: int) -> float:
        return self.peak_rate * float(self.recipe.schedule(tf.constant(step / self.steps, tf.float64)))

    def for_round(self, method: Method) -> Plan:
        """Of a later round, where this is the first's."""
        augmentation, steps = self.recipe.augmentation, math.ceil(method.length * self.steps)
        if method.is_strong:
            augmentation = dataclasses.replace(augmentation, shift=max(augmentation.shift, _STRONG_SHIFT))
        recipe = dataclasses.replace(self.recipe, augmentation=augmentation)
        return dataclasses.replace(self, recipe=recipe, method=method, steps=steps, epochs=method.length * self.epochs)


def recipe_for(network: Network, name: str | None = None) -> Recipe:
    return RECIPES[name or network.recipe]


def _revised(recipe: Recipe, revision: int) -> Recipe:
    if revision == 1:
        return recipe
    return dataclasses.replace(recipe, revision=2, rule=_linear_decoder_rule, tensor_factor=_MANY_LABELS_FACTOR)


def make_plan(
    settings: RunSettings,
    recipe: Recipe,
    blueprint: Blueprint,
    images: int,
    replicas: int = 1,
    pass_bytes: float = CPU_PASS_BYTES,
    method: Method = _PLAIN,
    is_frozen: bool = False,
    revision: int | None = None,
) -> Plan:
    """`pass_bytes` is what a float32 pass may hold. `revision` is the recipe's, for a run that has begun."""
    recipe = _revised(recipe, revision or recipe_revision(recipe.name, settings.target, len(blueprint.classes)))
    network, pixels = blueprint.network, 1 if is_frozen else math.prod(blueprint.seen)
    batch_size = settings.batch_size or recipe.batch_size(images)
    if settings.batch_size and (batch_size % replicas or batch_size < 2 * replicas):
        raise UserError(f"--batch_size must be a multiple of the {replicas} devices, with two images or more for each.")
    share = max(2, math.ceil(min(batch_size, images) / replicas))
    fits = max(2, 2 ** int(math.log2(pass_bytes / (network.bytes_per_pixel * pixels * (1 + method.has_peer)))))
    passes = math.ceil(share / (settings.micro_batch or fits))
    batch_size = replicas * passes * math.ceil(share / passes)  # rounded up to equal micro-batches
    usual = recipe.epochs * (1 if settings.target == "Category" else recipe.tensor_factor)
    epochs = settings.epochs or max(usual, math.ceil(recipe.least_steps * batch_size / images))
    steps = settings.steps or math.ceil(epochs * images / batch_size)
    epochs = steps * batch_size / images if settings.steps else float(epochs)
    rate = settings.learning_rate or recipe.rate(network, batch_size)
    return Plan(recipe, epochs, steps, batch_size, passes, rate, method, settings.trace)


def log_shares(plan: Plan) -> np.ndarray:
    """What a balanced classifier's logits lack, to fit the classes as they are in training (Menon et al. 2021)."""
    return np.log(plan.class_shares or 1).astype(np.float32)
