"""The Square attack (Andriushchenko et al. 2020): a random search that needs scores and no gradients."""

import functools
from collections.abc import Callable

import numpy as np

from tfnoise.models.convolution import fixed_weights
from tfnoise.models.model import Model
from tfnoise.models.scoring import batch_size_for, padded
from tfnoise.probes.attacks.goals import AttackBatch, Found, lead
from tfnoise.probes.attacks.replay import Replay
from tfnoise.runtime.backend import tf
from tfnoise.settings.choices import NORMS

_FIRST_AREA = 0.8
_HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000]) / 10_000  # of the area, by share of the queries

# From the [N, H, W, 3] changes so far, in units of ε, and a square's side, to the changes to try next.
Proposal = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


class Searcher:
    def __init__(self, model: Model, norm: str, targeted: bool, replay: Replay) -> None:
        self._replay = replay
        self._propose, self._batch_size = _PROPOSALS[norm], batch_size_for(*model.seen)
        self._is_linf = norm == "linf"

        def attempt(
            origins: tf.Tensor, labels: tf.Tensor, aims: tf.Tensor, changes: tf.Tensor, epsilon: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            images = NORMS[norm].project(origins + epsilon * changes, origins, epsilon)
            return images, *lead(model.scores(images), labels, aims, targeted)

        images = tf.TensorSpec([None, model.rule.height, model.rule.width, 3])
        classes = tf.TensorSpec([None], tf.int64)
        with fixed_weights():
            compiled = tf.function(attempt, autograph=False)
            self._attempt = compiled.get_concrete_function(images, classes, classes, images, tf.TensorSpec([]))

    def search(self, attacked: AttackBatch, epsilon: float, queries: int, random: np.random.Generator) -> Found:
        firsts = range(0, len(attacked.labels), self._batch_size)
        batches = (attacked.rows(slice(first, first + self._batch_size)) for first in firsts)
        work = (functools.partial(self._search_batch, batch, epsilon, queries, random) for batch in batches)
        return Found.joined(list(map(self._replay, work)))

    def _search_batch(self, attacked: AttackBatch, epsilon: float, queries: int, random: np.random.Generator) -> Found:
        count, height, width, _ = attacked.images.shape
        found = Found(attacked.images.copy(), np.full(count, -np.inf, np.float32), *np.zeros((2, count), bool))
        changes = np.repeat(_signs(random, count, 1, width, 3), height, axis=1)  # stripes, to which networks are prone
        changes *= np.float32(1 if self._is_linf else changes[0].size ** -0.5)
        for query in range(queries):
            if not len(rows := np.flatnonzero(~found.is_broken)):
                break
            area = _FIRST_AREA / 2 ** np.searchsorted(_HALVINGS, query / queries) * height * width
            side = int(np.clip(round(area**0.5), 1, min(height, width) - 1))
            tried = self._propose(changes[rows], side, random) if query else changes
            inputs = (tf.constant(padded(part, self._batch_size)) for part in (*attacked.rows(rows), tried))
            outcome = self._attempt(*inputs, tf.constant(epsilon, tf.float32))
            images, leads, is_broken = (part.numpy()[: len(rows)] for part in outcome)
            found.is_informed[rows] |= (leads != found.leads[rows]) & (query > 0)
            is_better = is_broken | (leads > found.leads[rows])
            for whole, part in zip((changes, *found), (tried, images, leads, is_broken), strict=False):
                whole[rows[is_better]] = part[is_better]
        return found


def _signs(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.choice(np.array([-1, 1], np.float32), shape)


def _window(changes: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """A view of one random square, in the same place for all."""
    top, left = (random.integers(length - side + 1) for length in changes.shape[1:3])
    return changes[:, top : top + side, left : left + side]


def _repainted(changes: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """L∞: the square takes a corner colour."""
    _window(changes, side, random)[:] = _signs(random, len(changes), 1, 1, 3)
    return changes


def _refilled(changes: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """L2: one square is emptied, and another gets all the spare length as a peak of a random sign."""

    def squared(values: np.ndarray) -> np.ndarray:
        return np.square(values).sum(axis=(1, 2, 3), keepdims=True)

    filled, emptied = _window(changes, side, random), _window(changes, side, random)
    offsets = np.abs(np.arange(side) - (side - 1) / 2)
    peak = (1 / (1 + np.maximum.outer(offsets, offsets)))[None, ..., None] * _signs(random, len(changes), 1, 1, 3)
    shape = peak / squared(peak) ** 0.5 + filled / (squared(filled) + 1e-12) ** 0.5
    filled[:] = emptied[:] = 0
    filled[:] = shape * (np.maximum(1 - squared(changes), 0) / (squared(shape) + 1e-12)) ** 0.5
    return changes


_PROPOSALS: dict[str, Proposal] = {"linf": _repainted, "l2": _refilled}
