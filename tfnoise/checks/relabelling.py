"""Each image's chance of each true class, from a network that trained on its label.

The audit's estimator needs scores that never saw the label. On these it finds about half of a uniform noise.
"""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.checks.mixture import sums_by_label
from tfnoise.checks.surest import surest

_SCALES, _MOST_FOR_THE_SCALE = np.geomspace(0.5, 8, 25), 10_000
_WEAK_AND_STRONG, _SHARPENINGS = (0.78, 0.83), (1, 2)  # a network's estimated accuracy


class Relabelling(NamedTuple):
    beliefs: np.ndarray  # [N, K] chances of each true class
    matrix: np.ndarray  # [true, given]
    least_rate: float  # a cautious estimate of the share of wrong labels
    disagreement: float = 0.0  # with the labels, of a network that trained on them


def relabel(scores: np.ndarray, labels: np.ndarray) -> Relabelling:
    """By Bayes' rule, except that a strong network's scores weigh more.

    It has learnt from each label already. Counting that again makes the beliefs worse than its own predictions.
    """
    counts = surest(scores, labels).counts
    matrix, right_share = _smoothed(counts), (counts.trace() + 1) / (counts.sum() + 1)
    logits = _best_scale(scores, labels, matrix) * scores
    least_rate = 1 - _chances(logits, labels, matrix)[np.arange(len(labels)), labels].mean()
    agreement = float(np.mean(scores.argmax(axis=1) == labels))
    logits *= np.interp(agreement / right_share, _WEAK_AND_STRONG, _SHARPENINGS)
    matrix = _smoothed(sums_by_label(_chances(logits, labels, matrix), labels).T)
    return Relabelling(_chances(logits, labels, matrix), matrix, float(least_rate), 1 - agreement)


def _chances(logits: np.ndarray, labels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    chances = softmax(logits, np.float32) * matrix.T[labels]
    return chances / chances.sum(axis=1, keepdims=True)


def _best_scale(scores: np.ndarray, labels: np.ndarray, matrix: np.ndarray) -> float:
    """At which the scores best explain the labels."""
    some = slice(None, None, -(-len(labels) // _MOST_FOR_THE_SCALE))
    fits = [np.log(np.sum(softmax(scale * scores[some]) * matrix.T[labels[some]], axis=1)).mean() for scale in _SCALES]
    return float(_SCALES[np.argmax(fits)])


def _smoothed(counts: np.ndarray) -> np.ndarray:
    """Among many classes most mistakes are never counted, so each row also gets K images' worth of uniform noise."""
    classes, rate = len(counts), (counts.sum() - counts.trace() + 0.5) / (counts.sum() + 1)
    counts = counts + classes * np.where(np.eye(classes), 1 - rate, rate / (classes - 1))
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
