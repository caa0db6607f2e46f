"""Pooling. XLA's gradient of max-pooling scatters, so on a GPU, training takes the maximum of slices instead."""

import functools

from tfnoise.models.gpus import on_cpu
from tfnoise.models.layers import in_training_pass
from tfnoise.runtime.backend import tf


def halve(maps: tf.Tensor, padding: str = "SAME") -> tf.Tensor:
    """2×2 max-pooling. By default it keeps an odd last row and column, so that any image size works."""
    _, height, width, channels = maps.shape
    if height % 2 or width % 2 or not _takes_slices():
        return tf.nn.max_pool2d(maps, 2, 2, padding)
    maps = tf.maximum(*tf.unstack(tf.reshape(maps, [-1, height, width // 2, 2, channels]), axis=3))
    return tf.maximum(*tf.unstack(tf.reshape(maps, [-1, height // 2, 2, width // 2, channels]), axis=2))


def stem_pool(maps: tf.Tensor) -> tf.Tensor:
    """The 3×3 max-pooling of the ImageNet networks. After a ReLU, zeros pad as well as minus infinity does."""
    _, height, width, _ = maps.shape
    maps = tf.pad(maps, [[0, 0], [1, 1], [1, 1], [0, 0]])
    if not _takes_slices():
        return tf.nn.max_pool2d(maps, 3, 2, "VALID")
    maps = functools.reduce(tf.maximum, [maps[:, :, first : first + width : 2] for first in range(3)])
    return functools.reduce(tf.maximum, [maps[:, first : first + height : 2] for first in range(3)])


def global_max(maps: tf.Tensor) -> tf.Tensor:
    if _takes_slices():
        return tf.reduce_max(maps, [1, 2])
    return tf.nn.max_pool2d(maps, maps.shape[1:3], 1, "VALID")[:, 0, 0]


def global_mean(maps: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(maps, tf.float32), [1, 2])


def _takes_slices() -> bool:
    return in_training_pass() and not on_cpu()
