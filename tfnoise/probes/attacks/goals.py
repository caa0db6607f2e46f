"""What an attack wants of a model, and the losses that it climbs to get there."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfnoise.models.model import Model
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.settings.choices import LOSSES, METHODS, RECIPES
from tfnoise.settings.plug_ins import find_plug_in, short_name
from tfnoise.settings.probes import AttackSettings
from tfnoise.training.methods.custom import losses_and_state, users_method
from tfnoise.training.methods.method import Batch, Method

NO_AIM = -1
_OWN_LOSSES = ("gce", "sce", "squared")  # the other built-in methods have a loss only on training images
LEAST_FOR_RATIO = 4  # classes
# A success must clear the boundary by this share of the scores' spread, so that it survives other rounding.
_CLEARANCE = 1e-4


class AttackBatch(NamedTuple):
    """[N, H, W, 3] float32 images, their [N] true outputs, and the output at which each is aimed, or `NO_AIM`."""

    images: np.ndarray
    labels: np.ndarray
    aims: np.ndarray

    def rows(self, chosen: np.ndarray | slice) -> AttackBatch:
        return AttackBatch(*(part[chosen] for part in self))


class Found(NamedTuple):
    """An attack's best image for each image."""

    images: np.ndarray
    leads: np.ndarray  # see `lead`
    is_broken: np.ndarray
    is_informed: np.ndarray  # whether the model gave the attack anything to go by

    @classmethod
    def joined(cls, parts: list[Found]) -> Found:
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


def cross_entropy(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(aims if targeted else labels, scores)
    return -loss if targeted else loss


def ratio(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    """Croce and Hein's difference of logits ratio. With too few classes for its divisor, it is the margin."""
    if scores.shape[1] < LEAST_FOR_RATIO:
        return margin(scores, labels, aims, targeted)
    top = tf.math.top_k(scores, 4).values
    floor = tf.where(aims == NO_AIM, top[:, 2], (top[:, 2] + top[:, 3]) / 2)
    return tf.math.divide_no_nan(margin(scores, labels, aims, False), top[:, 0] - floor)


def soft_margin(scores: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, targeted: bool) -> tf.Tensor:
    """Cross-entropy's pull on all near rivals at once, at any scale of the scores and without its saturation."""
    classes = aims if targeted else labels
    unit = tf.stop_gradient(tf.math.reduce_std(scores, axis=1, keepdims=True)) / 4
    scaled = tf.math.divide_no_nan(scores, unit)
    rivals = tf.reduce_logsumexp(tf.where(_is_class(scores, classes), -np.inf, scaled), axis=1)
    ahead = rivals - _score_of(scaled, classes)
    return -ahead if targeted else ahead


Objective = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def objective(model: Model, loss: str, settings: AttackSettings) -> Objective:
    """From images, labels and aims to the [N] values to climb, and the scores."""
    of_scores = soft_margin if loss == "soft" else LOSSES[loss]
    if of_scores is training_loss:
        return training_loss(model, settings)

    def values(images: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scores = tf.ensure_shape(model.scores(images), [None, len(model.classes)])
        return of_scores(scores, labels, aims, settings.targeted), scores

    return values


def training_loss(model: Model, settings: AttackSettings) -> Objective:
    """That of the run's method, or else the head's."""
    classifier, flags, method = (
        model.require_classifier("--loss=own"),
        model.run["flags"] if model.run else {},
        Method(),
    )
    smoothing = RECIPES[flags["recipe"]].label_smoothing if "recipe" in flags else 0.0
    if (name := flags.get("method")) in _OWN_LOSSES:
        method = METHODS[name](**{flag: flags[flag] for flag in METHODS.flags(name)})
    elif name and name not in METHODS:
        if not (plug_in := find_plug_in(settings.plugin, short_name(name))):
            raise UserError(
                f"--loss=own needs {name}, and opening a run executes no code. If you trust that file, name it again "
                "with --plugin=FILE.py."
            )
        if model.run and plug_in.digest != model.run["identity"]["plug_ins"]["method"]:
            raise UserError(f"{plug_in} is not the code that the run was trained with, so it is not its own loss.")
        if (method := users_method(plug_in)).initial_state(1, len(model.classes)):
            raise UserError(f"{name} keeps state for each training image, so it has no loss on test images.")

    def values(images: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs, head, wanted = classifier.outputs(images), classifier.head, aims if settings.targeted else labels
        scores, one_hot = head.scores(outputs), tf.one_hot(wanted, len(model.classes))
        plain, done = head.loss(outputs, wanted, smoothing), tf.ones([])
        loss_for = functools.partial(head.loss, outputs, smoothing=smoothing)
        batch = Batch(wanted, one_hot, head.rough_scale * scores, plain, 0 * wanted, done, {}, loss_for, plain)
        losses, _ = losses_and_state(method, batch)
        return -losses if settings.targeted else losses, classifier(images) if classifier.blueprint.mirrors else scores

    return values
