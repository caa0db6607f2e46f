"""One classifier, with all that it needs to be trained on a selection of examples."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfnoise.checks.confidence import fit_scale
from tfnoise.checks.ridge import fit_ridge
from tfnoise.data.codebooks import open_codebook
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.mirroring import flips
from tfnoise.data.overlap import Seen
from tfnoise.data.pipeline import Batches, FeatureBatches
from tfnoise.data.selection import Selection
from tfnoise.models.backbones.custom import Custom
from tfnoise.models.classifier import Blueprint, Classifier, assign_weights
from tfnoise.models.features import Features
from tfnoise.models.heads import OneHotHead, TensorHead
from tfnoise.models.scoring import Scorer
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar
from tfnoise.settings.plug_ins import PlugIn, short_name
from tfnoise.settings.training import RunSettings, TrainSettings
from tfnoise.storage.journal import Journal
from tfnoise.training.devices import Devices
from tfnoise.training.evaluation import recalibrate_batch_norm
from tfnoise.training.methods.choosing import method_flags, method_for
from tfnoise.training.recipes import Plan, Recipe, log_shares, make_plan, recipe_for
from tfnoise.training.step import Stepper
from tfnoise.training.trace import require_room
from tfnoise.training.warm_up import warm_up_decoder

_ADAPTING_PIXELS = 1000 * 32 * 32
_MOST_FOR_RIDGE = 20_000
_FEATURES_AT_ONCE = 256
_RECALIBRATING_IMAGES = 2048
_OTHER_SEED = 1 << 32  # beyond any that a user can give


@dataclass(frozen=True)
class Start:
    """What a run takes over from another model."""

    source: Classifier | None = None  # whose backbone it starts from; with none, from random weights
    is_frozen: bool = False
    fingerprint: str | None = None  # of the model that was named
    seen: Seen = field(default_factory=Seen)  # the pictures that the backbone has trained on
    left_out: int | None = 0  # test images among those, if that is known


def design_for(model: str, recipe_name: str | None, dataset: Dataset) -> tuple[Blueprint, Recipe]:
    custom = Custom.of(model, dataset.rule.height, dataset.rule.width) if isinstance(model, PlugIn) else None
    blueprint = Blueprint(short_name(model), tuple(dataset.classes), dataset.rule, custom=custom)
    recipe = recipe_for(blueprint.network, recipe_name)
    return dataclasses.replace(blueprint, wide=recipe.widens and blueprint.network.build_wide is not None), recipe


class Trainer:
    """Making one is cheap; `build` makes the classifier."""

    def __init__(
        self,
        settings: RunSettings,
        selection: Selection,
        devices: Devices,
        blueprint: Blueprint,
        recipe: Recipe,
        start: Start | None = None,
        is_balanced: bool = False,
    ) -> None:
        if blueprint.custom and not settings.precision:  # stock layers compute in their own type
            devices = dataclasses.replace(devices, precision="float32")
        self.settings, self.selection, self.devices, self.blueprint = settings, selection, devices, blueprint
        self.start = start or Start()
        self.round = 0  # a method may ask for more, each from fresh weights
        self.derived: list[str] = []  # the settings that the user left to their defaults
        self.codebook = None if settings.target == "Category" else open_codebook(selection, settings)
        self._recipe, self._is_balanced = recipe, is_balanced
        self.plan_for(devices.pass_bytes)

    def plan_for(self, pass_bytes: float, revisions: Mapping[str, int] | None = None) -> None:
        """The size of a pass changes what batch norm sees, so a run keeps that, and the `revisions` in its identity."""
        begun = {name: None if revisions is None else revisions.get(name, 1) for name in ("recipe", "method")}
        train, self.pass_bytes = self.selection.train, pass_bytes
        self.plan = make_plan(
            self.settings,
            self._recipe,
            self.blueprint,
            len(train),
            self.devices.replicas,
            pass_bytes,
            method_for(self.settings, self.selection, begun["method"]),
            self.start.is_frozen,
            begun["recipe"],
        )
        if self.plan.traces:
            require_room(self.plan.steps, self.plan.batch_size)
        if self._is_balanced:
            self._balance(np.bincount(train.labels, minlength=len(self.blueprint.classes)))

    def _balance(self, counts: np.ndarray) -> None:
        counts = np.where(counts >= 1, counts, counts.max())  # a class without images must not be favoured
        self.plan = dataclasses.replace(self.plan, class_shares=tuple(counts / counts.sum()))

    @classmethod
    def of(cls, settings: TrainSettings, selection: Selection, devices: Devices) -> Trainer:
        """From random weights."""
        blueprint, recipe = design_for(settings.model, settings.recipe, selection.dataset)
        flip = True if recipe.is_published and settings.flip is None else flips(settings.flip, selection.dataset)
        blueprint = dataclasses.replace(blueprint, mirrors=recipe.mirrors and flip)
        return cls(dataclasses.replace(settings, flip=flip), selection, devices, blueprint, recipe)

    def resolved(self) -> dict[str, Any]:
        """The value of each setting whose default depends on the recipe or the data."""
        plan = self.plan
        rate = self.settings.learning_rate if plan.recipe.searches_rate else plan.peak_rate
        found = {"recipe": plan.recipe.name, "network_size": min(self.blueprint.seen), "learning_rate": rate}
        found |= {"epochs": plan.epochs, "batch_size": plan.batch_size} | method_flags(self.settings, self.selection)
        return {name: value for name, value in found.items() if name in vars(self.settings)}

    def seen(self) -> Seen:
        """The pictures that the finished classifier will have learnt from."""
        return Seen.of(self.selection.dataset, self.selection.train, not self.start.is_frozen) + self.start.seen

    def build(self) -> None:
        self.classifier = classifier = self._new_classifier(self.settings.seed)
        self._peer = self._new_peer()
        self.features, self._scorer = (
            Features(classifier, self.selection.dataset),
            Scorer(classifier, self.blueprint.rule, self.blueprint.seen),
        )
        self._head = tf.function(
            classifier.feature_scores, [tf.TensorSpec([None, classifier.backbone.width])], autograph=False
        )
        images = self.selection.dataset.train
        self._resident = None if self.start.is_frozen else self.devices.resident(images, self.plan.recipe.augmentation)
        self._make_stepper()

    def _new_classifier(self, seed: int) -> Classifier:
        with self.devices.strategy.scope():
            classifier = Classifier(self.blueprint, self.codebook, seed)
        if self.start.source:
            classifier.take_backbone(self.start.source)
        if self.start.is_frozen:
            classifier.backbone.trainable = False
        return classifier

    def _new_peer(self) -> Classifier | None:
        return self._new_classifier(self._seed + _OTHER_SEED // 2) if self.plan.method.has_peer else None

    def _make_stepper(self) -> None:
        images = len(self.selection.dataset.train)
        self.stepper = Stepper(self.classifier, self.plan, self.devices, self._seed, images, self._resident, self._peer)

    @property
    def _seed(self) -> int:
        """Each round has its own order of images."""
        return self.settings.seed + self.round * _OTHER_SEED

    def begin_round(self, plan: Plan) -> None:
        """With fresh weights, which `initialise` then sets up."""
        self.plan, self.round = plan, self.round + 1
        beliefs = plan.method.beliefs_for(self.selection.train.row)
        if self._is_balanced and beliefs is not None and self.codebook is None:  # a tensor head weights given labels
            self._balance(beliefs.sum(axis=0, dtype=np.float64))
        fresh = self._new_classifier(self._seed).named_weights()
        assign_weights(self.classifier.named_weights(), {name: weight.numpy() for name, weight in fresh.items()})
        self._peer = self._new_peer()
        self._make_stepper()

    def initialise(self, examples: Examples) -> None:
        """Sets the weights for the first step of training on these examples."""
        self._initialise(self.classifier, examples, _MOST_FOR_RIDGE)
        if self._peer is not None:  # from the same ridge regression, the two would never disagree
            self._initialise(self._peer, examples, max(2, min(_MOST_FOR_RIDGE, len(examples)) // 2))

    def _initialise(self, classifier: Classifier, examples: Examples, most_for_ridge: int) -> None:
        head, seed = classifier.head, self.settings.seed
        if not self.start.source:
            classifier.adapt(
                examples.sample(max(64, _ADAPTING_PIXELS // math.prod(self.blueprint.seen)), seed).pixels()
            )
        if isinstance(head, TensorHead) and self.plan.recipe.warms_decoder:
            warm_up_decoder(head, seed, self.plan.recipe.has_linear_decoder)
        if isinstance(head, OneHotHead) and self.start.source:  # a random head would first undo good features
            sample = examples.sample(most_for_ridge, seed)
            beliefs = self.plan.method.beliefs_for(sample.row)
            labels = sample.labels if beliefs is None else beliefs.argmax(axis=1)
            ridge = fit_ridge(self.features(sample), labels, len(self.blueprint.classes))
            head.dense.set_weights([ridge.kernel, ridge.bias - log_shares(self.plan)])
        if self.devices.workers > 1:  # machines round differently, and all must start from the chief's weights
            for weight in classifier.weights:
                weight.assign(
                    self.devices.sum_over_workers(weight.numpy() * self.devices.is_chief).astype(weight.dtype)
                )

    def batches(self, examples: Examples) -> Batches:
        plan = self.plan
        batches = Batches(examples, plan.batch_size, plan.recipe.augmentation, bool(self.settings.flip), self._seed)
        if not self.start.is_frozen:
            return batches
        return FeatureBatches(**vars(batches), features=self.features, width=self.classifier.backbone.width)

    def scores(self, examples: Examples) -> np.ndarray:
        if not self.start.is_frozen:
            return self._scorer.scores(examples)
        features = self.features(examples)
        return np.concatenate(
            [
                self._head(features[start : start + _FEATURES_AT_ONCE])
                for start in range(0, len(features), _FEATURES_AT_ONCE)
            ]
        )

    @contextmanager
    def fitted(self, examples: Examples, doing: str, journal: Journal | None = None, name: str = "") -> Iterator[None]:
        """Inside this block the classifier has been trained on these examples, with no run to show for it."""
        with self.stepper.undone():
            self.initialise(examples)
            self.take_steps(examples, self.plan, doing, journal, name)
            self.finish(self.batches(examples))
            yield

    def take_steps(
        self, examples: Examples, plan: Plan, doing: str, journal: Journal | None = None, name: str = ""
    ) -> None:
        """All of the plan's, or those that the `journal` has not seen under this `name`."""
        journal, variables = journal or Journal(), list(self.stepper.state().values())
        first = journal.restore(name, variables)
        with bar(doing, plan.steps, "step", first) as shown:
            for step, _ in self.stepper.run(self.batches(examples), range(first, plan.steps), plan):
                journal.keep(name, step, variables)
                shown.update(step - shown.n)

    def finish(self, batches: Batches, held_out_scale: float | None = None) -> None:
        """Fits what gradients do not: batch norm's statistics, then the confidence.

        The running statistics lag the weights by some ten steps, which in a short run is most of the way back.
        """
        size = self.plan.batch_size // (self.devices.replicas * self.plan.passes)
        count = max(1, min(_RECALIBRATING_IMAGES, self.plan.steps * batches.size // 2) // size)
        batches = dataclasses.replace(batches, size=size)
        inputs = (batch[0] for batch in batches.dataset(range(count)))
        recalibrate_batch_norm(self.classifier, inputs, tf.as_dtype(self.devices.precision))
        # A head alone soon has a few training images all right, and those then show no doubt. Beliefs do.
        scale = held_out_scale if self.plan.method.beliefs_for(batches.examples.row[:1]) is None else None
        self.classifier.score_scale.assign(scale or self._fitted_scale(batches, range(count, 2 * count)))

    def _fitted_scale(self, batches: Batches, steps: range) -> float:
        score = self._head if self.start.is_frozen else self._scorer
        scored = [(score(inputs), *rest) for inputs, *rest in batches.dataset(steps)]
        scores, labels, index = map(np.concatenate, zip(*scored, strict=True))
        beliefs = self.plan.method.beliefs_for(index)
        return fit_scale(scores, labels if beliefs is None else beliefs, min(len(batches.examples), len(labels)))
