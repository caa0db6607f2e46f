"""Residual networks (He et al. 2016): the thin ones for small images, and ResNet-50 as in torchvision."""

import functools
from collections.abc import Callable

from tfnoise.models.backbones.backbone import Backbone, Blocks, Network
from tfnoise.models.layers import Chain, Conv, Layer, Random, conv_norm, global_mean, stem_pool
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
    return _resnet(random, stem, 16, [blocks] * 3, lambda width, stride: [(3, width, stride), (3, width, 1)])


def resnet50(random: Random) -> Backbone:
    stem = Chain(conv_norm("conv1", "bn1", random, 7, 3, 64, stride=2), tf.nn.relu, stem_pool)
    return _resnet(
        random, stem, 64, [3, 4, 6, 3], lambda width, stride: [(1, width, 1), (3, width, stride), (1, 4 * width, 1)]
    )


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
RESNET50 = Network(resnet50, "imagenet", 2200)
