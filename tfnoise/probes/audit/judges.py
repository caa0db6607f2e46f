"""Chooses a judge that suits the data. No image is scored by a model that saw its label, and none sees a test label."""

import re

import numpy as np

from tfnoise.checks.estimation import Estimate, estimate_noise, judged_classes
from tfnoise.checks.issues import MOST_VALUES
from tfnoise.checks.judge import FeatureJudge
from tfnoise.checks.neighbours import nearest, unit_length
from tfnoise.data.dataset import Dataset
from tfnoise.data.overlap import seen_by
from tfnoise.data.selection import Selection
from tfnoise.models.features import dataset_features
from tfnoise.models.loading import load_backbone, open_model
from tfnoise.models.model import Model
from tfnoise.probes.audit.networks import FOLDS, fold_scores
from tfnoise.probes.audit.pictures import check_pictures
from tfnoise.probes.audit.verdict import Verdict
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import DINOV2_WEIGHTS
from tfnoise.settings.probes import AuditSettings, ModelSettings
from tfnoise.storage.journal import Journal

_NETWORKS = f"{FOLDS} small networks, each on the images that it did not train on"
_GOOD_ENOUGH = 0.8  # the features' accuracy, below which networks are tried too
_LEAST_FOR_NETWORKS, _LEAST_OF_A_CLASS = 500, 25  # training images, and their mean for a class
_NETWORK_SIDES_UP_TO = ((20_000, 64), (np.inf, 32))
_SHARES, _LEAST_GAIN = (0.0, 0.25, 0.5, 0.75, 1.0), 0.01  # the networks' part in the logits; in agreement


def judge(selection: Selection, settings: AuditSettings, journal: Journal) -> Verdict:
    dataset, examples, training = selection.dataset, selection.train + selection.test, len(selection.train)
    labels, classes = examples.labels, len(dataset.classes)
    name, model = _backbone(dataset, settings)
    if model is None:
        logits = np.zeros((len(examples), classes), np.float32)
        for rows, scores in fold_scores(selection, settings, journal, settings.network_size):
            logits[rows] = scores
        pictures = check_pictures(dataset, examples, training, None, None)
        return Verdict(estimate_noise(logits, labels, training, classes), _NETWORKS, pictures, None)

    source = model.require_classifier("The audit")
    if len(examples) * source.backbone.width > MOST_VALUES:
        most = MOST_VALUES // source.backbone.width
        raise UserError(f"This model's features are limited to {most:,} images. For more, give --model_dir=none.")
    compute = dataset_features(source, dataset, settings.network_size)
    neighbours = nearest(unit_length(features := compute.of_last_block(examples)))
    pictures = check_pictures(dataset, examples, training, features, neighbours)
    if compute.has_earlier:
        neighbours = nearest(unit_length(features := compute(examples)))
    is_teacher = judged_classes(labels[:training], classes)[labels] & (np.arange(len(examples)) < training)
    learner = FeatureJudge(features, labels, is_teacher, neighbours, pictures.copy_group)
    estimate, words = estimate_noise(learner.logits, labels, training, classes), f"the features of {name}"
    is_enough = training >= max(_LEAST_FOR_NETWORKS, _LEAST_OF_A_CLASS * classes)
    if name != settings.model_dir and is_enough and 0 < estimate.accuracy < _GOOD_ENOUGH:
        say("The features tell these classes apart poorly, so networks are trained on the images too.")
        if (blend := _with_networks(estimate, selection, settings, journal)) is not None:
            estimate, words = estimate_noise(blend, labels, training, classes), f"{words}, and {_NETWORKS}"
    return Verdict(estimate, words, pictures, neighbours.rows)


def _backbone(dataset: Dataset, settings: AuditSettings) -> tuple[str, Model | None]:
    if name := settings.model_dir:
        if name.lower() == "none":
            return name, None
        model = load_backbone(settings.recast(ModelSettings), dataset.rule.height, dataset.rule.width, "The audit")
        if not (reason := _why_biased(model, dataset, settings)):
            return name, model
        say(f"{reason} The default judge is used in its place. --model_dir=none needs no download.")
    try:
        return DINOV2_WEIGHTS, open_model(ModelSettings(model_dir=DINOV2_WEIGHTS))
    except UserError as error:
        if dataset.rule.is_photo:  # a small network can stand in for thumbnails, but is no judge of a few photos
            raise UserError(
                f"{error} Or give --model_dir=none, for a much weaker audit without any weights."
            ) from error
        say(f"{error}\nGoing on without them, which finds fewer wrong labels.")
        return "none", None


def _why_biased(model: Model, dataset: Dataset, settings: AuditSettings) -> str | None:
    """If its backbone learnt from the labels of these pictures, or that cannot be ruled out."""
    if not model.run:
        shared = [name for name in {*dataset.classes} & {*model.classes} if re.fullmatch(r"n\d{8}", name)]
        is_imagenet = 2 * len(shared) > len(dataset.classes)
        return (
            "These are ImageNet's classes, and those weights may have memorised their labels." if is_imagenet else None
        )
    seen = seen_by(model.path, settings.data_folders).by_backbone
    if count := seen.mask(dataset, dataset.examples).sum():
        return f"{model.path} trained on {count:,} of these pictures, and may have memorised their labels."
    return (
        None if seen.is_whole else f"The overlap of these pictures with those that {model.path} trained on is unknown."
    )


def _with_networks(
    estimate: Estimate, selection: Selection, settings: AuditSettings, journal: Journal
) -> np.ndarray | None:
    """The blend that agrees with most training labels. None as soon as one network shows that it would add nothing."""
    rule, labels = selection.dataset.rule, selection.train.labels
    side = next(side for most, side in _NETWORK_SIDES_UP_TO if len(labels) <= most)
    own = np.log(estimate.probabilities.clip(1e-6))
    theirs, is_scored = np.zeros_like(own), np.zeros(len(own), bool)
    for rows, scores in fold_scores(
        selection, settings, journal, side if side < min(rule.height, rule.width) else None
    ):
        theirs[rows], is_scored[rows] = scores, True
        known = np.flatnonzero(is_scored[: len(labels)])
        blends = ((1 - share) * own[known] + share * theirs[known] for share in _SHARES)
        agreements = [np.mean(blend.argmax(axis=1) == labels[known]) for blend in blends]
        if max(agreements) < agreements[0] + _LEAST_GAIN:
            say("The networks add nothing, so the features judge alone.")
            return None
    # A tie goes to the networks: features that change no verdict would only make the blend less sure.
    _, share = max(zip(agreements, _SHARES, strict=True))
    return (1 - share) * own + share * theirs
