"""The images on which a classifier is surest. It is most likely right there, so they show how the labels err."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.groups import places_in_group
from tfnoise.labels.noise import count_pairs

SHARE = 0.25  # of the rows on which a class wins


class Surest(NamedTuple):
    rows: np.ndarray
    verdicts: np.ndarray  # the class that wins on each
    counts: np.ndarray  # [verdict, label]


def surest(scores: np.ndarray, labels: np.ndarray) -> Surest:
    """For each class, the rows on which it wins by most."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    rows = np.argsort(second - first, kind="stable")
    verdicts = scores.argmax(axis=1)[rows]
    is_sure = places_in_group(verdicts) < SHARE * np.bincount(verdicts)[verdicts]
    rows, verdicts = rows[is_sure], verdicts[is_sure]
    return Surest(rows, verdicts, count_pairs(verdicts, labels[rows], scores.shape[1]))
