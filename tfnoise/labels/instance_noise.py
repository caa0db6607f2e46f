"""Noise that depends on the image (Xia et al. 2020), and so has no transition matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfnoise.labels.draws import uniform_by_key

_DEVIATION, _LARGEST_SIDE, _IMAGES_AT_ONCE = 0.1, 32, 256


@dataclass(frozen=True)
class InstanceNoise:
    rate: float
    classes: int

    def corrupt(
        self, ids: np.ndarray, labels: np.ndarray, pixels: Callable[[np.ndarray], np.ndarray], seed: int
    ) -> np.ndarray:
        """New labels, each from the seed, its own id and its image alone. `pixels` reads the given rows."""
        is_flipped = uniform_by_key(ids, seed, "flip") < flip_rates(uniform_by_key(ids, seed, "rate"), self.rate)
        noisy = labels.copy()
        for label in np.unique(labels[is_flipped]).tolist():
            flipped, weights = np.flatnonzero(is_flipped & (labels == label)), None
            for rows in np.split(flipped, range(_IMAGES_AT_ONCE, len(flipped), _IMAGES_AT_ONCE)):
                values = _flattened(pixels(rows))
                if weights is None:
                    weights = np.random.default_rng([seed, label]).standard_normal((values.shape[1], self.classes))
                logits = values @ weights
                logits[:, label] = -np.inf
                totals = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
                draws = uniform_by_key(ids[rows], seed, "destination")[:, None]
                noisy[rows] = np.sum(totals <= draws * totals[:, -1:], axis=1)
        return noisy


def flip_rates(quantiles: np.ndarray, rate: float) -> np.ndarray:
    """Of a normal distribution around `rate`, cut to the range from 0 to 1."""
    from scipy.special import ndtr, ndtri  # slow to import

    low, high = ndtr(-rate / _DEVIATION), ndtr((1 - rate) / _DEVIATION)
    return rate + _DEVIATION * ndtri(low + quantiles * (high - low))


def _flattened(pixels: np.ndarray) -> np.ndarray:
    """From 0 to 1. Of a large image, as many pixels as CIFAR's have, which keeps the weights small."""
    stride = -(-max(pixels.shape[1:3]) // _LARGEST_SIDE)
    return pixels[:, ::stride, ::stride].reshape(len(pixels), -1) / 255
