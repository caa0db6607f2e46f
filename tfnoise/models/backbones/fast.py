"""A small network that learns in minutes on a CPU, after the ideas of Jordan 2024 (airbench)."""

import functools

import numpy as np

from tfnoise.models.backbones.backbone import Blocks, Network
from tfnoise.models.layers import BatchNorm, Chain, Conv, Layer, Random, cast_like, fan_in_uniform
from tfnoise.models.pooling import global_max, halve
from tfnoise.runtime.backend import tf

WIDTHS, WIDER = (32, 128, 192), (64, 256, 256)
_PATCH = 2
_LARGEST_SIDE = 64
_EIGENVALUE_FLOOR, _NO_VARIANCE = 5e-4, 1e-6


class Whitening(Layer):
    """A fixed convolution onto the principal axes of the training images' patches, in both signs."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = 2 * 3 * _PATCH**2
        self.kernel = self.new_weight("whitening.weight", np.zeros((_PATCH, _PATCH, 3, self.filters)), trainable=False)

    def adapt(self, images: np.ndarray) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(_shrink(images).numpy(), (_PATCH,) * 2, axis=(1, 2))
        patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, self.filters // 2).astype(np.float64)
        variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
        axes /= np.sqrt(variances + _EIGENVALUE_FLOOR)
        # Grey images leave most axes without variance. Those would only magnify rounding, so they mix the others.
        is_dead = variances < _NO_VARIANCE
        mixes = np.random.default_rng(0).normal(size=(int(np.sum(~is_dead)), int(np.sum(is_dead))))
        axes[:, is_dead] = axes[:, ~is_dead] @ mixes / max(1, len(mixes)) ** 0.5
        # Large weights nearly cancel here, so rounding them changes the result. All precisions get the rounded ones.
        kernel = np.hstack([axes, -axes]).reshape(self.kernel.shape).astype(np.float32)
        self.kernel.assign(kernel.astype(tf.bfloat16.as_numpy_dtype).astype(np.float32))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(tf.nn.conv2d(_shrink(images), cast_like(self.kernel, images), 1, "SAME"))


def _shrink(images: tf.Tensor) -> tf.Tensor:
    """Photos are averaged down: this network has neither the depth nor the time for their detail."""
    factor = -(-min(images.shape[1:3]) // _LARGEST_SIDE)
    return tf.nn.avg_pool2d(images, factor, factor, "VALID") if factor > 1 else tf.convert_to_tensor(images)


def _near_identity(random: Random, channels: int, filters: int) -> np.ndarray:
    kernel = fan_in_uniform(random, (3, 3, channels, filters), 9 * channels)
    shared = min(channels, filters)
    kernel[..., :shared] = 0
    kernel[1, 1, range(shared), range(shared)] = 1
    return kernel


class FastBackbone(Blocks):
    def __init__(self, random: Random, widths: tuple[int, ...] = WIDTHS) -> None:
        whitening = Whitening()
        blocks: dict[str, Layer] = {"stem": whitening}
        channels = whitening.filters
        for number, filters in enumerate(widths, start=1):
            name = f"block{number}"
            first, second = (BatchNorm(f"{name}.bn{index}", filters, scale=False) for index in (1, 2))
            blocks[name] = Chain(
                Conv(f"{name}.conv1", _near_identity(random, channels, filters)),
                halve,
                first,
                tf.nn.relu,
                Conv(f"{name}.conv2", _near_identity(random, filters, filters), norm=second),
                tf.nn.relu,
            )
            channels = filters
        super().__init__(blocks, global_max, channels)

    def adapt(self, images: np.ndarray) -> None:
        self.blocks[0].adapt(images)


FAST = Network(FastBackbone, "fast", 200, build_wide=functools.partial(FastBackbone, widths=WIDER))
