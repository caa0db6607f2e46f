"""Antialiased resizing as two matrix products, which every device and every converter has."""

import functools
from collections.abc import Callable

import numpy as np

from tfnoise.runtime.backend import tf

Kernel = Callable[[np.ndarray], np.ndarray]  # from a pixel's distance to its weight


def cubic(gap: np.ndarray) -> np.ndarray:
    """Keys's kernel."""
    return np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, (gap < 2) * (((2.5 - 0.5 * gap) * gap - 4) * gap + 2))


def linear(gap: np.ndarray) -> np.ndarray:
    return np.maximum(1 - gap, 0)


def resized(maps: tf.Tensor, size: tuple[int, int], kernel: Kernel = cubic) -> tf.Tensor:
    """[N, H, W, C], as Pillow gives it."""
    _, height, width, channels = maps.shape
    if (height, width) == size:
        return maps
    rows, columns = _weights(height, size[0], kernel), _weights(width, size[1], kernel)
    if channels <= 4:  # products over so short an axis are slow, so whole rows of pixels are treated at once
        maps = tf.reshape(maps, [-1, width * channels]) @ tf.constant(np.kron(columns.T, np.eye(channels)), maps.dtype)
    else:
        maps = tf.constant(columns[None], maps.dtype) @ tf.reshape(maps, [-1, width, channels])
    maps = tf.constant(rows[None], maps.dtype) @ tf.reshape(maps, [-1, height, size[1] * channels])
    return tf.reshape(maps, [-1, *size, channels])


@functools.cache
def _weights(old: int, new: int, kernel: Kernel) -> np.ndarray:
    """[new, old]. The kernel is widened for shrinking."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    weights = kernel(np.abs(centres[:, None] - np.arange(old)) / max(1, old / new))
    return weights / weights.sum(axis=1, keepdims=True)
