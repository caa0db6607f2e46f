"""Scores for every image from a model that never saw its label. Test labels are shown to no model at all."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import Consensus, consensus_of
from tfnoise.checks.ridge import fit_ridge
from tfnoise.data.dataset import Dataset
from tfnoise.data.mirroring import flips
from tfnoise.data.overlap import seen_by
from tfnoise.data.selection import Selection, first_copies
from tfnoise.labels.draws import uniform_by_key
from tfnoise.models.adapting import transferred
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.features import Features
from tfnoise.models.loading import load_backbone, load_model
from tfnoise.models.model import Model
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import IMAGENET_WEIGHTS
from tfnoise.settings.choices import RECIPES
from tfnoise.settings.probes import AuditSettings, ModelSettings
from tfnoise.settings.training import TrainSettings
from tfnoise.storage.journal import Arrays, Journal
from tfnoise.training.devices import choose_devices
from tfnoise.training.trainer import Trainer

_FEW_IMAGES = 10_000
_MOST_FEATURES = 200_000_000  # images × width, held several times in float64
_FOLDS = 3
_LEAST_COMMON, _MOST_COMMON = 200, 1500  # test images that every judge scores
_RECIPE = dataclasses.replace(RECIPES["fast"], name="audit", epochs=5.5, shrunk_share=0.6)


class Opinions(NamedTuple):
    scores: np.ndarray  # [training images + test images, classes] logits
    judge: str  # words for where they came from
    consensus: Consensus | None  # where there are several judges


def opinions(selection: Selection, settings: AuditSettings, journal: Journal) -> Opinions:
    name = settings.model_dir
    rule, is_named = selection.dataset.rule, name and name.lower() != "none"
    model = load_backbone(settings.recast(ModelSettings), rule.height, rule.width, "The audit") if is_named else None
    if model and model.run and _has_seen(model.path, selection.dataset, settings):
        say(f"The default judge is used: {IMAGENET_WEIGHTS} for a small dataset. --model_dir=none needs no download.")
        name = model = None
    if name is None and len(selection.train) + len(selection.test) <= _FEW_IMAGES:
        name, model = IMAGENET_WEIGHTS, _imagenet_weights(selection.dataset)
    if model is None:
        judge = f"{_FOLDS} small networks, each on the images that it did not train on"
        scores, consensus = _from_folds(selection, settings, journal)
        return Opinions(scores, judge, consensus)
    judge = f"the features of {name}, leaving out each image in turn"
    return Opinions(_from_features(model, selection, journal), judge, None)


def _imagenet_weights(dataset: Dataset) -> Model | None:
    """A small network can stand in for thumbnails, but would be no judge of a few photos."""
    try:
        return load_model(ModelSettings(model_dir=IMAGENET_WEIGHTS))
    except UserError as error:
        if dataset.rule.is_photo:
            raise UserError(
                f"{error} Or give --model_dir=none, for a much weaker audit without any weights."
            ) from error
        say(f"{error}\nGoing on without them, which finds fewer wrong labels.")
        return None


def _has_seen(run: Path, dataset: Dataset, settings: AuditSettings) -> bool:
    """Whether a run's backbone learnt from any of these pictures. Where that cannot be ruled out, it did."""
    seen = seen_by(run, settings.data_folders).by_backbone
    if count := seen.mask(dataset, dataset.examples).sum():
        say(f"{run} trained on {count:,} of these pictures, and may have memorised their labels. It is not used.")
    elif not seen.is_whole:
        say(f"The overlap of these pictures with those that {run} trained on is unknown, so it is not used.")
    return bool(count) or not seen.is_whole


def _from_features(model: Model, selection: Selection, journal: Journal) -> np.ndarray:
    source = model.require_classifier("The audit")
    dataset, train, examples = selection.dataset, selection.train, selection.train + selection.test
    if len(examples) * source.backbone.width > _MOST_FEATURES:
        most = _MOST_FEATURES // source.backbone.width
        raise UserError(f"This model's features are limited to {most:,} images. For more, give --model_dir=none.")
    classifier = Classifier(transferred(source.blueprint, dataset)).take_backbone(source)
    features = Features(classifier, dataset)(examples)
    # A copy of a picture would vouch for its label, so only the first is fitted, and the others share its scores.
    fitted, firsts = np.unique(first_copies(dataset, train, mirrored=False), return_inverse=True)
    ridge = fit_ridge(features[fitted], train.labels[fitted], len(dataset.classes))
    return np.vstack([ridge.left_out[firsts], features[len(train) :] @ ridge.kernel + ridge.bias])


def _from_folds(selection: Selection, settings: AuditSettings, journal: Journal) -> tuple[np.ndarray, Consensus | None]:
    dataset, train, test = selection.dataset, selection.train, selection.test
    order = np.lexsort((uniform_by_key(train.ids, settings.seed, "fold"), train.labels))
    folds = (np.argsort(order) % _FOLDS)[first_copies(dataset, train)]  # dealt in turn, so that each has every class
    if min(np.sum(folds != fold) for fold in range(_FOLDS)) < 2:
        raise UserError(f"Dataset {dataset.name} has too few different training images to audit.")
    training = TrainSettings(seed=settings.seed, robust=True, flip=flips(settings.flip, dataset))
    blueprint = Blueprint("fast", tuple(dataset.classes), dataset.rule, mirrors=bool(training.flip))
    trainer = Trainer(
        training, dataclasses.replace(selection, train=train[folds != 0]), choose_devices(), blueprint, _RECIPE
    )
    trainer.build()
    scores = np.zeros((len(train) + len(test), len(dataset.classes)), np.float32)
    everything, folds = train + test, np.concatenate([folds, np.arange(len(test)) % _FOLDS])
    common, opinions_of_common = test.sample(_MOST_COMMON, settings.seed), []

    def judged(fold: int) -> Arrays:
        steps = journal.steps(f"fold{fold}.state", trainer.plan.steps, list(trainer.stepper.state().values()))
        wanted = {"own": everything[folds == fold], "common": common[: len(common) * (len(common) >= _LEAST_COMMON)]}
        with trainer.fitted(train[folds[: len(train)] != fold], f"Training judge {fold + 1} of {_FOLDS}", steps):
            return {name: trainer.scores(examples) for name, examples in wanted.items() if len(examples)}

    for fold in range(_FOLDS):
        found = journal.once(f"fold{fold}", functools.partial(judged, fold))
        scores[folds == fold] = found.get("own", 0)
        opinions_of_common += [found["common"]] if "common" in found else []
    return scores, consensus_of(opinions_of_common) if opinions_of_common else None
