"""Compares a reference's layers with those of any number of others, one batch at a time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfnoise.probes.similarity.metrics import Moments, Overlap
from tfnoise.runtime.errors import UserError

MOST_NEURONS = 8192  # a covariance is then half a gigabyte
_ROWS_AT_ONCE = 512  # below this, adding to a covariance costs more than the product does

Layers = Mapping[str, np.ndarray]  # each [images, neurons] or [images, height, width, neurons]


class Pair(NamedTuple):
    """A layer of the reference, and one of the subject with this number. The reference is number 0."""

    reference_layer: str
    subject: int
    layer: str
    wants_chance: bool = True


class _Side(NamedTuple):
    subject: int
    layer: str
    is_pooled: bool


class Comparison:
    """Channels are neurons and positions are samples. Maps of unequal size are first averaged over positions."""

    def __init__(self, pairs: Sequence[Pair], first: Sequence[Layers], images: int, metric: str) -> None:
        """`first` holds each subject's layers for a few images, and `images` is how many there will be."""
        self._metric, self._sides = metric, {}
        self._moments: dict[_Side, Moments] = {}
        for pair in pairs:
            ours, theirs = first[0][pair.reference_layer], first[pair.subject][pair.layer]
            is_unequal = ours.shape[1:-1] != theirs.shape[1:-1]
            sides = (
                _Side(0, pair.reference_layer, is_unequal and ours.ndim > 2),
                _Side(pair.subject, pair.layer, is_unequal and theirs.ndim > 2),
            )
            self._sides[pair] = sides
            for side in sides:
                values = _values(first, side)
                _check_size(side.layer, values.shape, images, metric)
                if side not in self._moments:
                    self._moments[side] = Moments(values)
        self._overlaps = {
            pair: Overlap(self._moments[sides[0]], self._moments[sides[1]], pair.wants_chance)
            for pair, sides in self._sides.items()
        }

    def distances(self, batches: Iterable[Sequence[Layers]]) -> dict[Pair, tuple[float | None, ...]]:
        """Each pair's distance, and any chance level."""
        waiting: dict[_Side, list[np.ndarray]] = {side: [] for side in self._moments}
        for batch in batches:
            for side, parts in waiting.items():
                parts.append(_values(batch, side))
            self._add(waiting, _ROWS_AT_ONCE)
        self._add(waiting, 1)
        return {pair: overlap.distances(self._metric) for pair, overlap in self._overlaps.items()}

    def _add(self, waiting: dict[_Side, list[np.ndarray]], least_rows: int) -> None:
        """Only one layer of the reference, and one of another subject, is in float64 at a time."""

        def take(side: _Side) -> np.ndarray:
            parts, waiting[side] = waiting[side], []
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
            if not np.isfinite(values).all():
                raise UserError(f"Layer {side.layer} has values that are NaN or infinite.")
            return self._moments[side].add(values)

        for ours in [side for side in waiting if side.subject == 0]:
            if sum(part.size // part.shape[-1] for part in waiting[ours]) >= least_rows:
                reference = take(ours)
                for pair, sides in self._sides.items():
                    if sides[0] == ours:
                        self._overlaps[pair].add(reference, take(sides[1]))


def _values(batch: Sequence[Layers], side: _Side) -> np.ndarray:
    values = batch[side.subject][side.layer]
    return values.mean(axis=(1, 2)) if side.is_pooled else values


def _check_size(layer: str, shape: tuple[int, ...], images: int, metric: str) -> None:
    positions, neurons = int(np.prod(shape[1:-1])), shape[-1]
    if neurons > MOST_NEURONS:
        raise UserError(f"Layer {layer} has {neurons:,} neurons; the limit is {MOST_NEURONS:,}. Choose other --layers.")
    needed = -(-(neurons + 2) // positions)
    if metric != "cka" and images < needed:
        raise UserError(
            f"Layer {layer} has {neurons:,} features, and with only {images * positions:,} samples anything would "
            f"match it perfectly. It needs at least {needed:,} images or rows (see --limit), and several times as many "
            "for a low chance level. Or use --metric=cka."
        )
