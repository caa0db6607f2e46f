"""What an attack wants of a model, and the losses that it climbs to get there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfnoise.models.loading import Model
from tfnoise.runtime.backend import tf
from tfnoise.training.recipes import RECIPES

NO_AIM = -1
LEAST_FOR_RATIO = 4  # classes
# A success must clear the boundary by this share of the scores' spread, so that it survives other rounding.
_CLEARANCE = 1e-4


class Victims(NamedTuple):
    """[N, H, W, 3] float32 images, their [N] true outputs, and the output at which each is aimed, or `NO_AIM`."""

    images: np.ndarray
    labels: np.ndarray
    aims: np.ndarray

    def rows(self, chosen: np.ndarray | slice) -> "Victims":
        return Victims(*(part[chosen] for part in self))


class Found(NamedTuple):
    """An attack's best image for each victim."""

    images: np.ndarray
    leads: np.ndarray  # see `lead`
    is_broken: np.ndarray
    is_informed: np.ndarray  # whether the model gave the attack anything to go by

    @classmethod
    def joined(cls, parts: list["Found"]) -> "Found":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def lead(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """By how much the wanted class leads, which is negative until it does; and whether the attack has succeeded."""
    ahead = -_rival_margin(scores, aims) if targeted else _rival_margin(scores, labels)
    spread = tf.reduce_max(scores, axis=1) - tf.reduce_min(scores, axis=1)
    return finite(ahead, -np.inf), ahead > _CLEARANCE * spread


def finite(values: tf.Tensor, otherwise: float = 0.0) -> tf.Tensor:
    return tf.where(tf.math.is_finite(values), values, otherwise)


def _score_of(scores: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(_is_class(scores, classes), scores, 0.0), axis=1)


def _is_class(scores: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(scores, tf.int64)[1]) == classes[:, None]


def _rival_margin(scores: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """The best other class's score less that of the class."""
    return tf.reduce_max(tf.where(_is_class(scores, classes), -np.inf, scores), axis=1) - _score_of(scores, classes)


def margin(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    """An untargeted attack may have an aim too: then that class need only pass the true one."""
    if targeted:
        return -_rival_margin(scores, aims)
    return tf.where(aims == NO_AIM, _rival_margin(scores, labels), _score_of(scores, aims) - _score_of(scores, labels))


def _cross_entropy(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(aims if targeted else labels, scores)
    return -loss if targeted else loss


def _ratio(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    """Croce and Hein's difference of logits ratio. With too few classes for its divisor, it is the margin."""
    if scores.shape[1] < LEAST_FOR_RATIO:
        return margin(scores, labels, aims, targeted)
    top = tf.math.top_k(scores, 4).values
    floor = tf.where(aims == NO_AIM, top[:, 2], (top[:, 2] + top[:, 3]) / 2)
    return tf.math.divide_no_nan(margin(scores, labels, aims, False), top[:, 0] - floor)


def _soft_margin(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    """Cross-entropy's pull on all near rivals at once, at any scale of the scores and without its saturation."""
    classes = aims if targeted else labels
    unit = tf.stop_gradient(tf.math.reduce_std(scores, axis=1, keepdims=True)) / 4
    scaled = tf.math.divide_no_nan(scores, unit)
    rivals = tf.reduce_logsumexp(tf.where(_is_class(scores, classes), -np.inf, scaled), axis=1)
    ahead = rivals - _score_of(scaled, classes)
    return -ahead if targeted else ahead


_OF_SCORES = {"ce": _cross_entropy, "margin": margin, "dlr": _ratio, "soft": _soft_margin}
Objective = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def objective(model: Model, loss: str, targeted: bool) -> Objective:
    """From images, labels and aims to the [N] values to climb, and the scores."""

    def of_scores(images: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scores = tf.ensure_shape(model.scores(images), [None, len(model.classes)])
        return _OF_SCORES[loss](scores, labels, aims, targeted), scores

    if loss != "own":
        return of_scores
    classifier = model.ours("--loss=own")
    recipe = RECIPES.get(model.run["flags"].get("recipe", "")) if model.run else None

    def own(images: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = classifier.outputs(images)
        values = classifier.head.loss(outputs, aims if targeted else labels, recipe.label_smoothing if recipe else 0.0)
        scores = classifier(images) if classifier.blueprint.mirrors else classifier.head.scores(outputs)
        return -values if targeted else values, scores

    return own
