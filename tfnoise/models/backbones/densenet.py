"""DenseNet-121 (Huang et al. 2017), as in torchvision."""

from tfnoise.models.backbones.backbone import Backbone, Blocks, Network
from tfnoise.models.layers import BatchNorm, Chain, Conv, Layer, Random, conv_norm, he_normal
from tfnoise.models.pooling import global_mean, stem_pool
from tfnoise.runtime.backend import tf

_DEPTHS, _GROWTH, _BOTTLENECK = (6, 12, 24, 16), 32, 128


class DenseLayer(Layer):
    def __init__(self, name: str, random: Random, channels: int) -> None:
        super().__init__()
        self.branch = Chain(
            BatchNorm(f"{name}.norm1", channels),
            tf.nn.relu,
            conv_norm(f"{name}.conv1", f"{name}.norm2", random, 1, channels, _BOTTLENECK),
            tf.nn.relu,
            Conv(f"{name}.conv2", he_normal(random, 3, _BOTTLENECK, _GROWTH)),
        )

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        return tf.concat([maps, self.branch(maps)], axis=-1)


def densenet121(random: Random) -> Backbone:
    channels = 64
    stem = conv_norm("features.conv0", "features.norm0", random, 7, 3, channels, stride=2)
    blocks: dict[str, Layer] = {"stem": Chain(stem, tf.nn.relu, stem_pool)}
    for number, depth in enumerate(_DEPTHS, start=1):
        steps = []
        if number > 1:
            name = f"features.transition{number - 1}"
            squeeze = Conv(f"{name}.conv", he_normal(random, 1, channels, channels // 2))
            # A 1×1 convolution and averaging commute, and this way round the convolution has a quarter of the work.
            steps += [BatchNorm(f"{name}.norm", channels), tf.nn.relu, _average, squeeze]
            channels //= 2
        for index in range(1, depth + 1):
            steps.append(DenseLayer(f"features.denseblock{number}.denselayer{index}", random, channels))
            channels += _GROWTH
        blocks[f"block{number}"] = Chain(*steps)
    return Blocks(blocks, Chain(BatchNorm("features.norm5", channels), tf.nn.relu, global_mean), channels)


def _average(maps: tf.Tensor) -> tf.Tensor:
    return tf.nn.avg_pool2d(maps, 2, 2, "VALID" if min(maps.shape[1:3]) > 1 else "SAME")


DENSENET121 = Network(densenet121, "imagenet", 3000)
