"""Pairs of classes that cannot be told apart."""

from typing import NamedTuple

import numpy as np

_LEAST_OVERLAP, _LEAST_IMAGES, _MOST_PAIRS = 0.5, 10, 20


class Pair(NamedTuple):
    one: int
    other: int
    overlap: float  # 0 if the judge never mixes them up, and 1 if it does no better than a coin


def confused_pairs(probabilities: np.ndarray, beliefs: np.ndarray) -> list[Pair]:
    """The worst first. It goes by the true classes, as far as they are known, so wrong labels are no overlap."""
    taken = (beliefs.T @ probabilities).astype(np.float64)  # [true, judged]
    own, sizes = taken.diagonal()[:, None], taken.sum(axis=1, keepdims=True)
    crossing = taken / (taken + own + 1e-9)
    is_pair = (taken + own >= sizes / 2) & (sizes >= _LEAST_IMAGES)  # or they are only two of a crowd
    overlaps = np.triu((crossing + crossing.T).clip(max=1) * is_pair * is_pair.T, 1)
    places = np.argwhere(overlaps >= _LEAST_OVERLAP).tolist()
    found = [Pair(one, other, float(overlaps[one, other])) for one, other in places]
    return sorted(found, key=lambda pair: -pair.overlap)[:_MOST_PAIRS]
