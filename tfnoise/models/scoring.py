"""Running any classifier over images, and judging its confidence."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tfnoise.backend import tf
from tfnoise.data.dataset import Examples
from tfnoise.data.images import ResizeRule

_PIXELS_PER_BATCH = 128 * 32 * 32  # about what keeps a layer's maps in the CPU's cache
_LEAST_BATCH = 16
_BINS = 15


class Scorer:
    """Runs a function of [N, H, W, 3] float32 in [0, 1], traced once, on uint8 pixels."""

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor], rule: ResizeRule) -> None:
        self.rule = rule
        self.batch_size = max(_LEAST_BATCH, _PIXELS_PER_BATCH // (rule.height * rule.width))
        signature = [tf.TensorSpec([None, rule.height, rule.width, 3], tf.uint8)]
        self._function = tf.function(
            lambda pixels: function(tf.cast(pixels, tf.float32) / 255), signature, autograph=False
        )

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._function(pixels).numpy()

    def batches(self, examples: Examples) -> Iterator[np.ndarray]:
        """The result for every example, once and in order. Each batch is read while the one before is scored."""
        with ThreadPoolExecutor(1) as reader:
            ahead = None
            for start in range(0, len(examples), self.batch_size):
                ready, ahead = ahead, reader.submit(examples[start : start + self.batch_size].pixels, self.rule)
                if ready:
                    yield self(ready.result())
            if ahead:
                yield self(ahead.result())

    def scores(self, examples: Examples) -> np.ndarray:
        return np.concatenate(list(self.batches(examples)))


def softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores.astype(np.float64) - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def fit_scale(scores: np.ndarray, labels: np.ndarray, distinct_images: int) -> float:
    """The factor for `scores` that minimises the cross-entropy (Guo et al. 2017).

    As in Platt's method, a label counts as only (n + 1) / (n + 2) certain, so that a model which gets every one of
    these images right is not made infinitely sure.
    """
    doubt = 1 / (distinct_images + 2)
    wanted = ((1 - doubt) * scores[np.arange(len(labels)), labels] + doubt * scores.mean(axis=1)).mean()
    low, high = 1e-3, 1e3
    for _ in range(24):  # the loss's slope, the expected score less the wanted one, rises with the factor
        middle = (low * high) ** 0.5
        low, high = (middle, high) if (softmax(scores * middle) * scores).sum(axis=1).mean() < wanted else (low, middle)
    return middle


def calibration_error(confidences: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over equal bins of confidence."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, confidences - correct)).sum() / len(bins))
