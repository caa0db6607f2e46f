"""Pictures that belong to no class."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.neighbours import Neighbours


class Outliers(NamedTuple):
    flagged: np.ndarray  # [N] bool
    score: np.ndarray  # [N]: higher for a stranger picture


def find_outliers(features: np.ndarray, neighbours: Neighbours, labels: np.ndarray) -> Outliers:
    """`features` are [N, D], of any length. Time and memory are linear in N."""
    if len(labels) < 10:
        return Outliers(np.zeros(len(labels), bool), np.zeros(len(labels), np.float32))
    distance = np.log((1 - neighbours.similarity[:, : max(1, len(labels) // 4)].mean(axis=1)).clip(1e-6))
    distance -= np.median(distance)
    score = distance / max(1.48 * np.median(np.abs(distance)), 0.05)
    return Outliers(score > 3, score)
