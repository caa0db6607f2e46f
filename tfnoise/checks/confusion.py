"""Pairs of classes that cannot be told apart."""

from typing import NamedTuple

import numpy as np

_LEAST_OVERLAP, _LEAST_IMAGES, _MOST_PAIRS = 0.5, 10, 20
_COIN, _COIN_ERRORS = (0.75, 0.9), 3  # the least overlap of classes that a judge cannot tell apart


class Pair(NamedTuple):
    one: int
    other: int
    overlap: float  # 0 if the judge never mixes them up, and 1 if it does no better than a coin


def confused_pairs(probabilities: np.ndarray, beliefs: np.ndarray) -> list[Pair]:
    """The worst first. It goes by the true classes, as far as they are known, so wrong labels are no overlap."""
    found = np.triu(_overlaps((beliefs.T @ probabilities).astype(np.float64)))
    pairs = [Pair(one, other, float(found[one, other])) for one, other in np.argwhere(found >= _LEAST_OVERLAP).tolist()]
    return sorted(pairs, key=lambda pair: -pair.overlap)[:_MOST_PAIRS]


def alike(taken: np.ndarray) -> np.ndarray:
    """[K, K] mask of the pairs on which the judge may do no better than a coin. `taken` is as for `_overlaps`."""
    sizes = taken.sum(axis=1)
    errors = np.sqrt(np.add.outer(1 / sizes, 1 / sizes)) / 2  # of a coin's overlap
    return _overlaps(taken) >= (1 - _COIN_ERRORS * errors).clip(*_COIN)


def _overlaps(taken: np.ndarray) -> np.ndarray:
    """[K, K], from the number of each class's images that the judge takes for each class."""
    own, sizes = taken.diagonal()[:, None], taken.sum(axis=1, keepdims=True)
    crossing = taken / (taken + own + 1e-9)
    is_pair = (taken + own >= sizes / 2) & (sizes >= _LEAST_IMAGES)  # or they are only two of a crowd
    return (crossing + crossing.T).clip(max=1) * is_pair * is_pair.T * ~np.eye(len(taken), dtype=bool)
