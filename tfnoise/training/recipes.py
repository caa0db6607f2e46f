"""The table of recipes, and the plan that a recipe, the settings and the data come to."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tfnoise.data.augmentation import Augmentation
from tfnoise.data.images import ResizeRule
from tfnoise.errors import UserError
from tfnoise.models.backbones import NETWORKS, Network
from tfnoise.settings import TrainSettings
from tfnoise.training.optimizers import SGD, Adam, Muon, Rule

_PASS_BYTES = 5e9


@dataclass(frozen=True)
class Recipe:
    epochs: float
    batch_size: Callable[[int], int]  # from the number of training images
    rate: Callable[[Network, int], float]  # the peak, from the batch size
    schedule: Callable[[float], float]  # the share of the peak, from the share of the steps that are done
    rule: Callable[[str, int], Rule]  # from a weight's name and its number of axes
    augmentation: Augmentation
    label_smoothing: float = 0.0
    warms_decoder: bool = False
    least_steps: int = 0  # unless the user sets the epochs


def _tenths_at(*milestones: float) -> Callable[[float], float]:
    return lambda done: 0.1 ** sum(done >= milestone for milestone in milestones)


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


RECIPES = {
    "fast": Recipe(
        epochs=5,
        batch_size=lambda images: min(256, max(32, 2 ** int(math.log2(images / 64)))),
        rate=lambda network, batch_size: 0.1,
        schedule=lambda done: 1 - done,
        rule=_fast_rule,
        augmentation=Augmentation(shift=2, padding="reflect", alternate_flips=True),
        label_smoothing=0.2,
        warms_decoder=True,
        least_steps=300,
    ),
    "cifar": Recipe(
        epochs=300,
        batch_size=lambda images: 128,
        rate=lambda network, batch_size: 0.1,
        schedule=_tenths_at(1 / 2, 3 / 4),
        rule=_papers_rule,
        augmentation=Augmentation(shift=4),
    ),
    "imagenet": Recipe(
        epochs=90,
        batch_size=lambda images: 512,
        rate=lambda network, batch_size: network.imagenet_rate * batch_size / 256,
        schedule=_tenths_at(1 / 3, 2 / 3),
        rule=_papers_rule,
        augmentation=Augmentation(resized_crop=True),
    ),
}


@dataclass(frozen=True)
class Plan:
    recipe_name: str
    epochs: float
    steps: int
    batch_size: int
    passes: int  # micro-batches that each replica accumulates in a step
    peak_rate: float

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.recipe_name]

    def rate(self, step: int) -> float:
        return self.peak_rate * self.recipe.schedule(step / self.steps)


def make_plan(settings: TrainSettings, images: int, rule: ResizeRule, replicas: int) -> Plan:
    network = NETWORKS[settings.model]
    name = settings.recipe or network.recipe
    recipe = RECIPES[name]
    batch_size = settings.batch_size or recipe.batch_size(images)
    if settings.batch_size and (batch_size % replicas or batch_size < 2 * replicas):
        raise UserError(f"--batch_size must be a multiple of the {replicas} devices, with two images or more for each.")
    share = max(2, math.ceil(min(batch_size, images) / replicas))
    fits = max(2, 2 ** int(math.log2(_PASS_BYTES / (network.bytes_per_pixel * rule.height * rule.width))))
    passes = math.ceil(share / (settings.micro_batch or fits))
    batch_size = replicas * passes * math.ceil(share / passes)  # rounded up to equal micro-batches
    epochs = settings.epochs or max(recipe.epochs, math.ceil(recipe.least_steps * batch_size / images))
    steps = math.ceil(epochs * images / batch_size)
    return Plan(
        name, float(epochs), steps, batch_size, passes, settings.learning_rate or recipe.rate(network, batch_size)
    )
