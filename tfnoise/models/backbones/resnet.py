"""Residual networks (He et al. 2016): the thin ones for small images, and the ImageNet ones as in torchvision."""

import functools
from collections.abc import Callable

from tfnoise.models.backbones.backbone import Backbone, Blocks, Network
from tfnoise.models.layers import Chain, Conv, Layer, Random, conv_norm
from tfnoise.models.pooling import global_mean, stem_pool
from tfnoise.runtime.backend import tf

_Shapes = list[tuple[int, int, int]]  # kernel size, filters and stride of each convolution in a residual branch


class Residual(Layer):
    def __init__(self, name: str, random: Random, channels: int, shapes: _Shapes) -> None:
        super().__init__()
        filters, stride = shapes[-1][1], max(stride for _, _, stride in shapes)
        self.shortcut: Conv | None = None
        if stride > 1 or filters != channels:
            self.shortcut = conv_norm(
                f"{name}.downsample.0", f"{name}.downsample.1", random, 1, channels, filters, stride
            )
        steps = []
        for number, (size, filters, stride) in enumerate(shapes, start=1):
            steps += [
                conv_norm(f"{name}.conv{number}", f"{name}.bn{number}", random, size, channels, filters, stride),
                tf.nn.relu,
            ]
            channels = filters
        self.branch = Chain(*steps[:-1])

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(self.branch(maps) + (maps if self.shortcut is None else self.shortcut(maps)))


def small_resnet(random: Random, blocks: int) -> Backbone:
    stem = Chain(conv_norm("conv1", "bn1", random, 3, 3, 16), tf.nn.relu)
    return _resnet(random, stem, 16, [blocks] * 3, _basic)


def imagenet_resnet(random: Random, depths: list[int], branch: Callable[[int, int], _Shapes]) -> Backbone:
    stem = Chain(conv_norm("conv1", "bn1", random, 7, 3, 64, stride=2), tf.nn.relu, stem_pool)
    return _resnet(random, stem, 64, depths, branch)


def _basic(width: int, stride: int) -> _Shapes:
    return [(3, width, stride), (3, width, 1)]


def _bottleneck(width: int, stride: int, widening: int = 1) -> _Shapes:
    return [(1, widening * width, 1), (3, widening * width, stride), (1, 4 * width, 1)]


def _imagenet(depths: list[int], branch: Callable[[int, int], _Shapes], bytes_per_pixel: int) -> Network:
    return Network(functools.partial(imagenet_resnet, depths=depths, branch=branch), "imagenet", bytes_per_pixel)


def _resnet(
    random: Random, stem: Layer, width: int, depths: list[int], branch: Callable[[int, int], _Shapes]
) -> Backbone:
    blocks, channels = {"stem": stem}, width
    for stage, depth in enumerate(depths):
        residuals = []
        for index in range(depth):
            shapes = branch(width << stage, 2 if stage and not index else 1)
            residuals.append(Residual(f"layer{stage + 1}.{index}", random, channels, shapes))
            channels = shapes[-1][1]
        blocks[f"block{stage + 1}"] = Chain(*residuals)
    return Blocks(blocks, global_mean, channels)


RESNET20 = Network(functools.partial(small_resnet, blocks=3), "cifar", 1800)
RESNET110 = Network(functools.partial(small_resnet, blocks=18), "cifar", 10_000)
RESNET18 = _imagenet([2, 2, 2, 2], _basic, 600)
RESNET34 = _imagenet([3, 4, 6, 3], _basic, 900)
RESNET26 = _imagenet([2, 2, 2, 2], _bottleneck, 1500)
RESNET50 = _imagenet([3, 4, 6, 3], _bottleneck, 2200)
RESNET101 = _imagenet([3, 4, 23, 3], _bottleneck, 3300)
RESNET152 = _imagenet([3, 8, 36, 3], _bottleneck, 4600)
WIDE_RESNET50_2 = _imagenet([3, 4, 6, 3], functools.partial(_bottleneck, widening=2), 2900)
WIDE_RESNET101_2 = _imagenet([3, 4, 23, 3], functools.partial(_bottleneck, widening=2), 4300)
