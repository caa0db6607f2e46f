"""What differs between kinds of run: the classifier that it starts from, and what it is fed."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfnoise.data.codebooks import open_codebook
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.mirroring import flips
from tfnoise.data.overlap import Seen
from tfnoise.data.pipeline import Batches
from tfnoise.data.selection import Selection
from tfnoise.models.backbones import NETWORKS
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.heads import TensorHead
from tfnoise.models.scoring import Scorer
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar
from tfnoise.settings.training import RunSettings, TrainSettings
from tfnoise.training.devices import Devices
from tfnoise.training.evaluation import settle
from tfnoise.training.recipes import Plan, Recipe, make_plan, recipe_for
from tfnoise.training.step import Stepper
from tfnoise.training.warm_up import warm_up_decoder

_ADAPTING_PIXELS = 1000 * 32 * 32


def blueprint_for(settings: TrainSettings, dataset: Dataset) -> Blueprint:
    recipe = recipe_for(settings.model, settings.recipe)
    wide = recipe.widens and NETWORKS[settings.model].build_wide is not None
    return Blueprint(
        settings.model, tuple(dataset.classes), dataset.rule, wide, recipe.mirrors and settings.flip is not False
    )


class Course:
    """Training from random weights. Making one is cheap; `start` builds the classifier."""

    command = "train"
    origin: str | None = None  # a fingerprint of any weights that it starts from
    left_out: int | None = 0  # test images that those weights trained on, if that is known

    def __init__(
        self, settings: RunSettings, selection: Selection, devices: Devices, blueprint: Blueprint, recipe: Recipe
    ) -> None:
        self.settings, self.selection, self.devices, self.blueprint = settings, selection, devices, blueprint
        self.codebook = None if settings.target == "Category" else open_codebook(selection, settings)
        self.plan = make_plan(settings, recipe, blueprint.model, len(selection.train), self._pixels(), devices.replicas)

    @classmethod
    def of(cls, settings: TrainSettings, selection: Selection, devices: Devices) -> "Course":
        recipe = recipe_for(settings.model, settings.recipe)
        flip = True if recipe.is_published and settings.flip is None else flips(settings.flip, selection.dataset)
        settings = dataclasses.replace(settings, flip=flip)
        return cls(settings, selection, devices, blueprint_for(settings, selection.dataset), recipe)

    def seen(self) -> Seen:
        """The pictures that the finished classifier will have learnt from."""
        return Seen.of(self.selection.dataset, self.selection.train, in_backbone=True)

    def defaults(self) -> dict[str, Any]:
        """Flags with the recipe's values written out, so that a run resumes unchanged under other defaults."""
        return {"recipe": self.plan.recipe.name, "learning_rate": self.plan.peak_rate}

    def start(self) -> None:
        with self.devices.strategy.scope():
            self.classifier = self._build()
        self.scorer = self._scorer()
        self.stepper = Stepper(self.classifier, self.plan, self.devices, self.settings.seed)

    def final_plan(self, folder: Path) -> Plan:
        """The plan, with anything that must be found out by trial."""
        return self.plan

    def initialise(self, examples: Examples) -> None:
        """Sets the weights for the first step of training on these examples."""
        self._initialise_backbone(examples)
        self._initialise_head(examples)
        if self.devices.workers > 1:  # machines round differently, and all must start from the chief's weights
            for weight in self.classifier.weights:
                weight.assign(self.devices.sum_over_workers(weight.numpy() * self.devices.is_chief))

    def batches(self, examples: Examples) -> Batches:
        settings = self.settings
        return Batches(
            examples, self.plan.batch_size, self.plan.recipe.augmentation, bool(settings.flip), settings.seed
        )

    @contextmanager
    def fitted(self, examples: Examples, doing: str, steps: Iterable[int] | None = None) -> Iterator[Scorer]:
        """Inside this block the classifier has been trained on these examples, with no run to show for it."""
        with self.stepper.undone():
            self.initialise(examples)
            self.take_steps(examples, self.plan, doing, steps or range(self.plan.steps))
            self.finish(self.batches(examples), self.plan.steps)
            yield self.scorer

    def take_steps(self, examples: Examples, plan: Plan, doing: str, steps: Iterable[int]) -> None:
        """`steps` count up to the plan's last."""
        batches = None
        with bar(doing, plan.steps, "step") as shown:
            for step in steps:
                batches = batches or self.devices.distribute(self.batches(examples), range(step, plan.steps))
                self.stepper(next(batches), step, plan)
                shown.update(step + 1 - shown.n)

    def finish(self, batches: Batches, steps: int) -> None:
        micro_batch = self.plan.batch_size // (self.devices.replicas * self.plan.passes)
        settle(self.classifier, self.scorer, batches, micro_batch, steps, tf.as_dtype(self.devices.precision))

    def _build(self) -> Classifier:
        return Classifier(self.blueprint, self.codebook, self.settings.seed)

    def _pixels(self) -> int:
        """Of each image, in a training pass."""
        return math.prod(self.blueprint.seen)

    def _scorer(self) -> Scorer:
        return Scorer(self.classifier, self.blueprint.rule, self.blueprint.seen)

    def _initialise_backbone(self, examples: Examples) -> None:
        most = max(64, _ADAPTING_PIXELS // math.prod(self.blueprint.seen))
        self.classifier.adapt(examples.sample(most, self.settings.seed).pixels())

    def _initialise_head(self, examples: Examples) -> None:
        if self.plan.recipe.warms_decoder and isinstance(self.classifier.head, TensorHead):
            warm_up_decoder(self.classifier.head, self.settings.seed)
