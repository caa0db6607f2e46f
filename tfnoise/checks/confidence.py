"""From scores to chances, and how well those match the labels."""

import numpy as np

_BINS = 15


def softmax(scores: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    powers = np.exp(scores.astype(dtype, copy=False) - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def fit_scale(scores: np.ndarray, labels: np.ndarray, distinct_images: int) -> float:
    """The factor for `scores` that minimises the cross-entropy to [N] labels or [N, K] chances (Guo et al. 2017).

    As in Platt's method, a label counts as only (n + 1) / (n + 2) certain, so that a model which gets every one of
    these images right is not made infinitely sure.
    """
    doubt = 1 / (distinct_images + 2)
    own = (scores * labels).sum(axis=1) if labels.ndim == 2 else scores[np.arange(len(labels)), labels]
    wanted = ((1 - doubt) * own + doubt * scores.mean(axis=1)).mean()
    low, high = 1e-3, 1e3
    for _ in range(24):  # the loss's slope, the expected score less the wanted one, rises with the factor
        middle = (low * high) ** 0.5
        low, high = (middle, high) if (softmax(scores * middle) * scores).sum(axis=1).mean() < wanted else (low, middle)
    return middle


def calibration_error(confidences: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over equal bins of confidence."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, confidences - correct)).sum() / len(bins))


def cross_entropy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(np.maximum(softmax(scores)[np.arange(len(labels)), labels], 1e-300)).mean())


def balanced_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The mean recall of the classes that have images."""
    counts = np.bincount(labels)
    return float(np.mean(np.bincount(labels, predicted == labels)[counts > 0] / counts[counts > 0]))
