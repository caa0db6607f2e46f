"""Scores from small networks that are trained on the audited images, each on two thirds of them."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from tfnoise.data.mirroring import flips
from tfnoise.data.selection import Selection, first_copies
from tfnoise.labels.draws import uniform_by_key
from tfnoise.models.classifier import Blueprint
from tfnoise.runtime.errors import UserError
from tfnoise.settings.choices import RECIPES
from tfnoise.settings.probes import AuditSettings
from tfnoise.settings.training import TrainSettings
from tfnoise.storage.journal import Arrays, Journal
from tfnoise.training.devices import choose_devices
from tfnoise.training.trainer import Trainer

FOLDS = 3
_RECIPE = dataclasses.replace(RECIPES["fast"], name="audit", epochs=5.5, shrunk_share=0.6)


def fold_scores(
    selection: Selection, settings: AuditSettings, journal: Journal, side: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each network, a mask of the training and test images that it scored, and their logits."""
    dataset, train, test = selection.dataset, selection.train, selection.test
    order = np.lexsort((uniform_by_key(train.ids, settings.seed, "fold"), train.labels))
    folds = (np.argsort(order) % FOLDS)[first_copies(dataset, train)]  # dealt in turn, so that each has every class
    if min(np.sum(folds != fold) for fold in range(FOLDS)) < 2:
        raise UserError(f"Dataset {dataset.name} has too few different training images to audit.")
    training = TrainSettings(seed=settings.seed, robust=True, flip=flips(settings.flip, dataset))
    blueprint = Blueprint("fast", tuple(dataset.classes), dataset.rule, mirrors=bool(training.flip), network_size=side)
    trainer = Trainer(
        training, dataclasses.replace(selection, train=train[folds != 0]), choose_devices(), blueprint, _RECIPE
    )
    trainer.build()
    everything, folds = train + test, np.concatenate([folds, np.arange(len(test)) % FOLDS])

    def judged(fold: int) -> Arrays:
        examples, doing = train[folds[: len(train)] != fold], f"Training judge {fold + 1} of {FOLDS}"
        with trainer.fitted(examples, doing, journal, f"fold{fold}.state"):
            return {"scores": trainer.scores(everything[folds == fold])}

    for fold in np.unique(folds).tolist():
        yield folds == fold, journal.once(f"fold{fold}", functools.partial(judged, fold))["scores"]
