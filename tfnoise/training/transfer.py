"""A new head for a trained backbone: the work of `tfnoise.transfer`."""

import dataclasses
import functools
import hashlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.mirroring import flips
from tfnoise.data.overlap import Seen, seen_by, unseen_test_images
from tfnoise.data.pipeline import Batches, FeatureBatches
from tfnoise.data.selection import Selection, held_out
from tfnoise.labels.confidence import cross_entropy, fit_scale
from tfnoise.labels.ridge import fit_ridge
from tfnoise.models.classifier import Blueprint, Classifier, assign_weights
from tfnoise.models.heads import OneHotHead
from tfnoise.models.loading import load_model
from tfnoise.models.scoring import FeatureScorer, Scorer
from tfnoise.models.subjects import dataset_for
from tfnoise.runtime.backend import keras
from tfnoise.runtime.progress import say
from tfnoise.settings.probes import ModelSettings
from tfnoise.settings.training import TransferSettings
from tfnoise.storage.files import read_json, write_json
from tfnoise.storage.run_files import TRIALS
from tfnoise.training.course import Course
from tfnoise.training.devices import Devices, choose_devices
from tfnoise.training.recipes import TRANSFER_RECIPES, Plan
from tfnoise.training.resuming import course_for
from tfnoise.training.run import make_run

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 2000
_RATE_FACTOR, _MOST_TRIALS = 10**0.5, 5
_TRIAL_SHARE, _LEAST_TRIAL_STEPS, _LEAST_HEAD_STEPS = 0.2, 40, 300
_MOST_FOR_RIDGE = 20_000


def transfer(settings: TransferSettings) -> dict[str, Any]:
    """Makes an ordinary run from a run or ImageNet weights. Returns what `metrics.json` holds."""
    devices = choose_devices(settings.precision, settings.xla)
    model = load_model(settings.recast(ModelSettings))
    source = model.ours("Transfer")
    if model.run and not (settings.source or settings.dataset):
        own = dataset_for(model, settings)
        settings = dataclasses.replace(settings, dataset=f"{own.name}@{own.version}", data_dir=str(own.folder.parent))
    inherited = (
        seen_by(model.path, settings.data_folders).by_backbone if model.run and settings.mode != "scratch" else Seen()
    )
    return make_run(
        course_for(settings, functools.partial(Transfer, devices=devices, source=source, inherited=inherited))
    )


class Trial(NamedTuple):
    """A short run, scored on held-out training images."""

    loss: float  # the cross-entropy, with the scores at their best scale
    learning_rate: float
    accuracy: float
    scale: float


class Transfer(Course):
    command = "transfer"

    def __init__(
        self, settings: TransferSettings, selection: Selection, devices: Devices, source: Classifier, inherited: Seen
    ) -> None:
        """`inherited` are the pictures that the backbone has trained on."""
        self._mode, self._inherited, dataset = settings.mode, inherited, selection.dataset
        is_moot = self._mode == "features" and settings.flip is None  # features are of the images as they are
        settings = dataclasses.replace(settings, flip=is_moot or flips(settings.flip, dataset))
        test, validation = unseen_test_images(inherited, dataset, selection.test), selection.validation
        if (is_seen := inherited.mask(dataset, validation)).any():
            say(f"Left out {is_seen.sum():,} validation images, as the model trained on those pictures.")
        self.left_out = len(selection.test) - len(test) if inherited.is_whole else None
        selection = dataclasses.replace(selection, test=test, validation=validation[~is_seen])
        self._best: Trial | None = None
        self._source, digest = source, hashlib.sha256()
        for _, weight in sorted(_backbone_weights(source).items()):
            digest.update(weight.numpy().tobytes())
        self.origin = digest.hexdigest()[:16]
        blueprint = transferred(source.blueprint, selection.dataset, settings.network_size)
        super().__init__(settings, selection, devices, blueprint, TRANSFER_RECIPES[settings.mode])

    def defaults(self) -> dict[str, Any]:
        return {"network_size": min(self.blueprint.seen)}

    def seen(self) -> Seen:
        return Seen.of(self.selection.dataset, self.selection.train, self._mode != "features") + self._inherited

    def start(self) -> None:
        super().start()
        self._features = self.scorer if isinstance(self.scorer, FeatureScorer) else FeatureScorer(self.classifier)

    def final_plan(self, folder: Path) -> Plan:
        if self.settings.learning_rate:
            return self.plan
        if (folder / TRIALS).exists():
            trials = [Trial(**trial) for trial in read_json(folder / TRIALS)["trials"]]
        else:
            trials = self._search()
            if self.devices.is_chief:
                write_json(folder / TRIALS, {"trials": [trial._asdict() for trial in trials]})
        if not trials:
            say("There are too few images to hold any out, so the learning rate is the default.")
            return self.plan
        self._best = min(trials)
        say(f"Chose the learning rate {self._best.learning_rate:.2g} from {len(trials)} trials on held-out images.")
        return dataclasses.replace(self.plan, peak_rate=self._best.learning_rate)

    def batches(self, examples: Examples) -> Batches:
        batches = super().batches(examples)
        if self._mode != "features":
            return batches
        self._features.features(examples)  # in large batches, and not in the pipeline's thread
        return FeatureBatches(**vars(batches), features=self._features.features)

    def finish(self, batches: Batches, steps: int) -> None:
        super().finish(batches, steps)
        if self._best and self._mode == "features":  # a few training images are soon all right, and show no doubt
            self.classifier.score_scale.assign(self._best.scale)

    def _build(self) -> Classifier:
        classifier = super()._build() if self._mode == "scratch" else with_backbone(super()._build(), self._source)
        if self._mode == "features":
            classifier.backbone.trainable = False
        return classifier

    def _pixels(self) -> int:
        return 1 if self._mode == "features" else super()._pixels()

    def _scorer(self) -> Scorer:
        return FeatureScorer(self.classifier) if self._mode == "features" else super()._scorer()

    def _initialise_backbone(self, examples: Examples) -> None:
        if self._mode == "scratch":
            super()._initialise_backbone(examples)

    def _initialise_head(self, examples: Examples) -> None:
        """A one-hot head starts from a closed-form fit. A random one would first undo good features."""
        head = self.classifier.head
        if self._mode == "scratch" or not isinstance(head, OneHotHead):
            return super()._initialise_head(examples)
        sample = examples.sample(_MOST_FOR_RIDGE, self.settings.seed)
        ridge = fit_ridge(self._features.features(sample), sample.labels, len(self.blueprint.classes))
        head.dense.set_weights([ridge.kernel, ridge.bias])

    def _search(self) -> list[Trial]:
        """Climbs from the recipe's rate, in steps of a factor of √10, for as long as that helps."""
        train, held = self.selection.train, self.selection.validation
        if not len(held):
            share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(train))
            is_held = held_out(self.selection.dataset, train, share, self.settings.seed)
            train, held = train[~is_held], train[is_held]
        if not len(held) or len(train) < 2:
            return []
        trials: dict[int, Trial] = {}
        with self.stepper.undone():
            self.initialise(train)
            untried = [0]
            while untried and len(trials) < _MOST_TRIALS:
                with self.stepper.undone():
                    trials[untried[0]] = self._trial(self.plan.peak_rate * _RATE_FACTOR ** untried[0], train, held)
                best = min(trials, key=lambda power: trials[power])
                untried = [power for power in (best - 1, best + 1) if power not in trials]
        return [trials[power] for power in sorted(trials) if math.isfinite(trials[power].loss)]

    def _trial(self, rate: float, train: Examples, held: Examples) -> Trial:
        least = _LEAST_HEAD_STEPS if self._mode == "features" else _LEAST_TRIAL_STEPS
        steps = min(self.plan.steps, max(least, round(_TRIAL_SHARE * self.plan.steps)))
        # A head alone ends in much the same place for the same sum of rates, so fewer steps take larger ones.
        peak = rate * (self.plan.steps / steps) if self._mode == "features" else rate
        plan = dataclasses.replace(self.plan, peak_rate=peak, steps=steps)
        self.take_steps(train, plan, f"Trying the rate {rate:.2g}", range(steps))
        scores = self.scorer.scores(held)
        outcome = np.array([math.inf, 0, 1])
        if np.isfinite(scores).all():
            scale = fit_scale(scores, held.labels, len(held))
            outcome[:] = (
                cross_entropy(scale * scores, held.labels),
                np.mean(scores.argmax(axis=1) == held.labels),
                scale,
            )
        loss, accuracy, scale = self.devices.sum_over_workers(
            outcome if self.devices.is_chief else np.zeros(3)
        ).tolist()
        return Trial(loss, rate, accuracy, scale)


def transferred(source: Blueprint, dataset: Dataset, network_size: int | None = None) -> Blueprint:
    """The same network for a dataset. It takes the dataset's images as they are, and enlarges small ones inside."""
    own = min(dataset.rule.height, dataset.rule.width)
    side = network_size or max(own, min(source.seen))
    return Blueprint(
        source.model, tuple(dataset.classes), dataset.rule, source.wide, False, None if side == own else side
    )


def with_backbone(classifier: Classifier, source: Classifier) -> Classifier:
    values = {name: weight.numpy() for name, weight in _backbone_weights(source).items()}
    assign_weights(_backbone_weights(classifier), values)
    return classifier


def _backbone_weights(classifier: Classifier) -> dict[str, keras.Variable]:
    """The input's standardisation belongs with the backbone that was trained on it."""
    return {
        name: one for name, one in classifier.named_weights().items() if not name.startswith(("head.", "score_scale"))
    }
