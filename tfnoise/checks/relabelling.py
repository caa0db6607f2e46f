"""Each image's chance of each true class, from a network that trained on its label.

The audit's estimator needs scores that never saw the label. On these it finds about half of a uniform noise.
"""

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.checks.surest import surest

_SCALES, _MOST_FOR_THE_SCALE = np.geomspace(0.5, 8, 25), 10_000


def true_class_chances(scores: np.ndarray, labels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """[N, K] by Bayes' rule, with the scores at the scale that best explains the labels."""
    evidence = matrix.T[labels]
    some = slice(None, None, -(-len(labels) // _MOST_FOR_THE_SCALE))
    fits = [np.log(np.sum(softmax(scale * scores[some]) * evidence[some], axis=1)).mean() for scale in _SCALES]
    chances = softmax(_SCALES[np.argmax(fits)] * scores, np.float32) * evidence
    return chances / chances.sum(axis=1, keepdims=True)


def surest_matrix(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[true, given], counted where the network is surest of each class."""
    classes, counts = scores.shape[1], surest(scores, labels).counts.astype(float)
    # Among many classes most mistakes are never counted, so each row also gets K images' worth of uniform noise.
    rate = (counts.sum() - counts.trace() + 0.5) / (counts.sum() + 1)
    counts += classes * np.where(np.eye(classes), 1 - rate, rate / (classes - 1))
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
