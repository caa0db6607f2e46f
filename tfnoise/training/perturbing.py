"""What a method may do to a batch inside the step: stronger augmentation, and mixup."""

from collections.abc import Callable

import numpy as np

from tfnoise.runtime.backend import tf
from tfnoise.training.methods.method import Method

Mix = Callable[[tf.Tensor], tf.Tensor]
_CUTOUT_SIDE, _QUANTILES = 3 / 8, 1024
_MIXING, _CUTTING = 1 << 40, 2 << 40  # added to the seed, so that these draws differ from dropout's


def perturbed(method: Method, inputs: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, Mix]:
    """Of pixels from 0 to 255, or features. The function blends any other rows as these were."""
    if method.is_strong and inputs.shape.rank == 4:
        inputs = _cut_out(tf.cast(inputs, tf.float32), seed + np.array([_CUTTING, 0]))
    if not method.mixup_alpha:
        return inputs, tf.identity
    share = beta_draw(method.mixup_alpha, seed + np.array([_MIXING, 0]))

    def mix(rows: tf.Tensor) -> tf.Tensor:
        return share * rows + (1 - share) * tf.concat([rows[1:], rows[:1]], axis=0)  # a batch is in random order

    return mix(tf.cast(inputs, tf.float32)), mix


def beta_draw(alpha: float, seed: tf.Tensor) -> tf.Tensor:
    """From a table of quantiles, as XLA cannot draw from a gamma distribution."""
    from scipy.special import betaincinv  # slow to import

    table = betaincinv(alpha, alpha, (np.arange(_QUANTILES) + 0.5) / _QUANTILES).astype(np.float32)
    return tf.gather(table, tf.random.stateless_uniform([], seed, 0, _QUANTILES, tf.int32))


def _cut_out(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A rectangle of each image becomes mid grey (DeVries and Taylor 2017)."""
    count, height, width, _ = images.shape
    draws = tf.random.stateless_uniform([2, count, 1], seed)

    def inside(draw: tf.Tensor, side: int, repeats: int) -> tf.Tensor:
        size, places = round(_CUTOUT_SIDE * side), np.arange(side, dtype=np.float32).repeat(repeats)
        first = tf.floor(draw * (side - size + 1))
        return (first <= places) & (places < first + size)

    is_cut = inside(draws[0], height, 1)[:, :, None] & inside(draws[1], width, 3)[:, None, :]
    return tf.reshape(tf.where(is_cut, 128.0, tf.reshape(images, [count, height, -1])), images.shape)
