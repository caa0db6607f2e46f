"""Scores for every image from a model that never saw its label. Test labels are shown to no model at all."""

import dataclasses
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.data.dataset import MANIFEST, Dataset
from tfnoise.data.selection import Selection, first_copies
from tfnoise.labels.confidence import Consensus, consensus_of
from tfnoise.labels.draws import uniform_by_key
from tfnoise.labels.ridge import fit_ridge
from tfnoise.models import pretrained
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.loading import Model, load_model
from tfnoise.models.scoring import FixedScorer
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import IMAGENET_WEIGHTS
from tfnoise.settings.probes import AuditSettings, ModelSettings
from tfnoise.settings.training import TrainSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json
from tfnoise.training.course import Course
from tfnoise.training.devices import choose_devices
from tfnoise.training.recipes import RECIPES
from tfnoise.training.transfer import transferred, with_backbone

_FEW_IMAGES = 10_000
_MOST_FEATURES = 200_000_000  # images × width, held several times in float64
_FOLDS = 3
_LEAST_COMMON, _MOST_COMMON = 200, 1500  # test images that every judge scores
_RECIPE = dataclasses.replace(RECIPES["fast"], name="audit", epochs=5.5, shrunk_share=0.6)


class Opinions(NamedTuple):
    scores: np.ndarray  # [training images + test images, classes] logits
    judge: str  # words for where they came from
    consensus: Consensus | None  # where there are several judges


def opinions(selection: Selection, settings: AuditSettings) -> Opinions:
    name = settings.model_dir
    model = None if name is None or name.lower() == "none" else load_model(settings.recast(ModelSettings))
    if model and model.ours("The audit") and model.run and _has_seen(model.run, selection.dataset):
        say(f"{model.path} may have trained on these images, and memorised their labels. It is not used.")
        name = model = None
    if name is None and len(selection.train) + len(selection.test) <= _FEW_IMAGES:
        name, model = IMAGENET_WEIGHTS, _imagenet_weights(selection.dataset)
    if model is None:
        judge = f"{_FOLDS} small networks, each on the images that it did not train on"
        scores, consensus = _from_folds(selection, settings)
        return Opinions(scores, judge, consensus)
    judge = f"the features of {name}, leaving out each image in turn"
    return Opinions(_from_features(model.ours("The audit"), selection), judge, None)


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


def _has_seen(run: dict, dataset: Dataset) -> bool:
    """Whether a run's backbone learnt from any of these images. Where that cannot be ruled out, it did."""
    own, mode, origin = run["dataset"], run["flags"].get("mode"), run["flags"].get("model_dir", "")
    if mode in ("features", "full") and not origin.startswith(pretrained.PREFIX):
        earlier = Path(origin) / run_files.DESCRIPTION
        if not Path(origin).exists() or (earlier.exists() and _has_seen(read_json(earlier), dataset)):
            return True
    if mode == "features":
        return False
    if own["fingerprint"] == dataset.fingerprint or own["source"] == dataset.manifest["source"]["location"]:
        return True
    if set(run["classes"]).isdisjoint(dataset.classes):
        return False
    folder = Path(own["data_dir"]) / own["name"]
    if not (folder / MANIFEST).exists() or (other := Dataset(folder)).fingerprint != own["fingerprint"]:
        return True
    return other.rule != dataset.rule or not _digests(other).isdisjoint(_digests(dataset))


def _digests(dataset: Dataset) -> set[bytes]:
    examples = dataset.train + dataset.test
    parts = (examples[start : start + 1024] for start in range(0, len(examples), 1024))
    return {hashlib.sha1(image).digest() for part in parts for image in part.stored()}


def _from_features(source: Classifier, selection: Selection) -> np.ndarray:
    dataset, train, examples = selection.dataset, selection.train, selection.train + selection.test
    if len(examples) * source.backbone.width > _MOST_FEATURES:
        most = _MOST_FEATURES // source.backbone.width
        raise UserError(f"This model's features are limited to {most:,} images. For more, give --model_dir=none.")
    classifier = with_backbone(Classifier(transferred(source.blueprint, dataset)), source)
    scorer = FixedScorer(classifier.features, dataset.rule, classifier.blueprint.seen)
    features = scorer.scores(examples, "Computing features")
    # A copy of a picture would vouch for its label, so only the first is fitted, and the others share its scores.
    fitted, firsts = np.unique(first_copies(dataset, train), return_inverse=True)
    ridge = fit_ridge(features[fitted], train.labels[fitted], len(dataset.classes))
    return np.vstack([ridge.left_out[firsts], features[len(train) :] @ ridge.kernel + ridge.bias])


def _from_folds(selection: Selection, settings: AuditSettings) -> tuple[np.ndarray, Consensus | None]:
    dataset, train, test = selection.dataset, selection.train, selection.test
    order = np.lexsort((uniform_by_key(train.ids, settings.seed, "fold"), train.labels))
    folds = (np.argsort(order) % _FOLDS)[first_copies(dataset, train)]  # dealt in turn, so that each has every class
    if min(np.sum(folds != fold) for fold in range(_FOLDS)) < 2:
        raise UserError(f"Dataset {dataset.name} has too few different training images to audit.")
    blueprint = Blueprint("fast", tuple(dataset.classes), dataset.rule, mirrors=settings.flip)
    training = TrainSettings(seed=settings.seed, robust=True, flip=settings.flip)
    course = Course(
        training, dataclasses.replace(selection, train=train[folds != 0]), choose_devices(), blueprint, _RECIPE
    )
    course.start()
    scores = np.zeros((len(train) + len(test), len(dataset.classes)), np.float32)
    everything, folds = train + test, np.concatenate([folds, np.arange(len(test)) % _FOLDS])
    common, opinions_of_common = test.sample(_MOST_COMMON, settings.seed), []
    for fold in range(_FOLDS):
        with course.fitted(train[folds[: len(train)] != fold], f"Training judge {fold + 1} of {_FOLDS}") as scorer:
            if (folds == fold).any():
                scores[folds == fold] = scorer.scores(everything[folds == fold])
            if len(common) >= _LEAST_COMMON:
                opinions_of_common.append(scorer.scores(common))
    return scores, consensus_of(opinions_of_common) if opinions_of_common else None
