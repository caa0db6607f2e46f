"""The one gradient loop: FGSM, BIM, PGD and APGD differ only in their `Climb`."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfnoise.models.convolution import fixed_weights
from tfnoise.models.model import Model
from tfnoise.models.scoring import batch_size_for, padded
from tfnoise.probes.attacks.goals import AttackBatch, Found, Objective, finite, lead, objective
from tfnoise.probes.attacks.norms import Norm
from tfnoise.probes.attacks.replay import Replay
from tfnoise.runtime.backend import tf
from tfnoise.settings.choices import NORMS
from tfnoise.settings.probes import AttackSettings

_INERTIA, _LEAST_RISING = 0.25, 0.75  # APGD's 1 - α and ρ


@dataclass(frozen=True)
class Climb:
    loss: str
    steps: int
    step_size: float = 2.0  # the first, as a share of ε
    starts_at_random: bool = False
    adapts: bool = False  # APGD's momentum and halving (Croce and Hein 2020)
    keeps_last: bool = False  # the textbook's result, rather than stopping at a success and keeping the best


class _State(NamedTuple):
    """Each part has one row for each image that is still under attack, and then any padding."""

    origins: tf.Tensor
    labels: tf.Tensor
    aims: tf.Tensor
    images: tf.Tensor
    previous: tf.Tensor
    direction: tf.Tensor
    value: tf.Tensor
    size: tf.Tensor
    peak_images: tf.Tensor  # where the loss was highest
    peak_direction: tf.Tensor
    peak_value: tf.Tensor
    rises: tf.Tensor  # since the last review of the step size
    reviewed_value: tf.Tensor  # the peak at that review, or minus infinity if it halved the step
    best_images: tf.Tensor  # where the lead was highest
    best_lead: tf.Tensor
    is_broken: tf.Tensor
    is_informed: tf.Tensor
    has_met_nan: tf.Tensor  # in any element of a gradient, behind which the pixel that decides may hide


class Climber:
    def __init__(self, model: Model, settings: AttackSettings, replay: Replay) -> None:
        self._model, self._settings, self._replay = model, settings, replay
        self._norm: Norm = NORMS[settings.norm]
        self._batch_size = batch_size_for(*model.seen)
        self._compiled: dict[str, tf.types.experimental.ConcreteFunction] = {}

    def climb(self, attacked: AttackBatch, epsilon: float, climb: Climb, random: np.random.Generator) -> Found:
        parts = []
        for first in range(0, len(attacked.labels), self._batch_size):
            rows = slice(first, first + self._batch_size)
            images = tf.constant(attacked.images[rows])
            if climb.starts_at_random:
                images += epsilon * self._norm.draw(images.shape, random.integers(2**31, size=2))
            parts.append(
                self._replay(functools.partial(self._climb_batch, attacked.rows(rows), images, epsilon, climb))
            )
        return Found.joined(parts)

    def _climb_batch(self, attacked: AttackBatch, images: tf.Tensor, epsilon: float, climb: Climb) -> Found:
        count, reviews = len(attacked.labels), _review_steps(climb.steps) if climb.adapts else {}
        found = Found(attacked.images.copy(), np.zeros(count, np.float32), *np.zeros((2, count), bool))
        rows = np.arange(count)
        state = self._only(_first_state(attacked, images, climb.step_size * epsilon), rows)
        advance = self._advance_for(climb.loss, state)
        for step in range(climb.steps + 1):  # step 0 has no direction yet, and only looks at the start
            inertia = _INERTIA if climb.adapts and step > 1 else 0.0
            state = advance(state, tf.constant(epsilon, tf.float32), tf.constant(inertia))
            if step in reviews:
                state = _reviewed(state, reviews[step])
            is_done = (state.is_broken.numpy()[: len(rows)] & (not climb.keeps_last)) | (step == climb.steps)
            if is_done.any():
                kept = state.images if climb.keeps_last else state.best_images
                is_informed = state.is_informed & ~state.has_met_nan
                for whole, part in zip(found, (kept, state.best_lead, state.is_broken, is_informed), strict=True):
                    whole[rows[is_done]] = part.numpy()[: len(rows)][is_done]
                if is_done.all():
                    break
                state, rows = self._only(state, np.flatnonzero(~is_done)), rows[~is_done]
        return found

    def _only(self, state: _State, rows: np.ndarray) -> _State:
        return _State(*(tf.gather(part, padded(rows, self._batch_size)) for part in state))

    def _advance_for(self, loss: str, example: _State) -> tf.types.experimental.ConcreteFunction:
        if loss not in self._compiled:
            goal = objective(self._model, loss, self._settings)
            spec = _State(*(tf.TensorSpec([None, *part.shape[1:]], part.dtype) for part in example))
            advance = tf.function(lambda *arguments: self._advance(goal, *arguments), autograph=False)
            with fixed_weights():
                self._compiled[loss] = advance.get_concrete_function(spec, tf.TensorSpec([]), tf.TensorSpec([]))
        return self._compiled[loss]

    def _advance(self, goal: Objective, state: _State, epsilon: tf.Tensor, inertia: tf.Tensor) -> _State:
        """Takes one step, and measures the place that it reaches."""
        project = self._norm.project
        images = project(state.images + _wide(state.size) * state.direction, state.origins, epsilon)
        images = tf.cond(
            inertia > 0,
            lambda: project(images + inertia * (2 * state.images - state.previous - images), state.origins, epsilon),
            lambda: images,
        )
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            value, scores = goal(images, state.labels, state.aims)
        gradient = tape.gradient(value, images, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        direction, value = self._norm.steepest(finite(gradient)), finite(value, -np.inf)
        ahead, is_broken = lead(scores, state.labels, state.aims, self._settings.targeted)
        is_peak, is_best = value > state.peak_value, is_broken | (ahead > state.best_lead)
        return state._replace(
            images=images,
            previous=state.images,
            direction=direction,
            value=value,
            peak_images=_pick(is_peak, images, state.peak_images),
            peak_direction=_pick(is_peak, direction, state.peak_direction),
            peak_value=tf.maximum(value, state.peak_value),
            rises=state.rises + tf.cast(value > state.value, tf.float32),
            best_images=_pick(is_best, images, state.best_images),
            best_lead=tf.where(is_best, ahead, state.best_lead),
            is_broken=is_broken,
            is_informed=state.is_informed | (tf.reduce_max(tf.abs(direction), [1, 2, 3]) > 0),
            has_met_nan=state.has_met_nan | ~tf.math.is_finite(tf.reduce_sum(gradient, [1, 2, 3])),
        )


def _first_state(attacked: AttackBatch, images: tf.Tensor, size: float) -> _State:
    origins, labels, aims = map(tf.constant, attacked)
    zeros, still = tf.zeros(len(labels)), tf.zeros_like(images)
    lowest, false = zeros - np.inf, zeros > 0
    return _State(
        *(origins, labels, aims),
        images=images,
        previous=images,
        direction=still,
        value=-lowest,  # so that the start is no rise
        size=zeros + size,
        peak_images=origins,
        peak_direction=still,
        peak_value=lowest,
        rises=zeros,
        reviewed_value=lowest,
        best_images=origins,
        best_lead=lowest,
        is_broken=false,
        is_informed=false,
        has_met_nan=false,
    )


def _review_steps(steps: int) -> dict[int, int]:
    """APGD's checkpoints, each with the steps since the one before. The gaps shrink from 22% to 6% of the run."""
    reviews, step, gap = {}, 0, 22
    while (step := step + (length := math.ceil(gap * steps / 100))) < steps:
        reviews[step], gap = length, max(gap - 3, 6)
    return reviews


def _reviewed(state: _State, steps: int) -> _State:
    """Where the loss has stalled, halves the step and goes back to the peak."""
    has_stalled = (state.rises <= _LEAST_RISING * steps) | (state.peak_value <= state.reviewed_value)
    return state._replace(
        images=_pick(has_stalled, state.peak_images, state.images),
        direction=_pick(has_stalled, state.peak_direction, state.direction),
        size=tf.where(has_stalled, state.size / 2, state.size),
        rises=tf.zeros_like(state.rises),
        reviewed_value=tf.where(has_stalled, -np.inf, state.peak_value),
    )


def _wide(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def _pick(mask: tf.Tensor, chosen: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """Whole images at a time: the broadcasting form of `where` is many times slower."""
    return tf.raw_ops.Select(condition=mask, x=chosen, y=others)
