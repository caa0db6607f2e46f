"""VGG-19 (Simonyan and Zisserman 2015): with batch norm for small images, and as in torchvision."""

import numpy as np

from tfnoise.models.backbones.backbone import Backbone, Blocks, Network
from tfnoise.models.layers import BatchNorm, Chain, Conv, Dense, Dropout, Layer, Random, he_normal
from tfnoise.models.pooling import global_mean, halve
from tfnoise.runtime.backend import tf

_STAGES = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # filters, convolutions
_POOLED_SIDE, _DENSE_WIDTH = 7, 4096


def vgg19(random: Random) -> Backbone:
    return Blocks(_blocks(random, batch_norm=True), global_mean, 512)


def vgg19_imagenet(random: Random) -> Backbone:
    readout = Chain(
        _flatten,
        Dense("classifier.0", random, 512 * _POOLED_SIDE**2, _DENSE_WIDTH, deviation=0.01),
        tf.nn.relu,
        Dropout(0.5, stream=1),
        Dense("classifier.3", random, _DENSE_WIDTH, _DENSE_WIDTH, deviation=0.01),
        tf.nn.relu,
        Dropout(0.5, stream=2),
    )
    return Blocks(_blocks(random, batch_norm=False), readout, _DENSE_WIDTH)


def _blocks(random: Random, batch_norm: bool) -> dict[str, Layer]:
    blocks: dict[str, Layer] = {}
    channels, index = 3, 0  # torchvision names a layer by its place in the sequence
    for number, (filters, depth) in enumerate(_STAGES, start=1):
        steps = []
        for _ in range(depth):
            norm = BatchNorm(f"features.{index + 1}", filters) if batch_norm else None
            steps += [
                Conv(f"features.{index}", he_normal(random, 3, channels, filters), bias=True, norm=norm),
                tf.nn.relu,
            ]
            channels, index = filters, index + 2 + batch_norm
        # Pooling and ReLU commute, and this way round ReLU has a quarter of the work.
        blocks[f"block{number}"] = Chain(*steps[:-1], halve if batch_norm else _halve_as_torchvision, tf.nn.relu)
        index += 1
    return blocks


def _halve_as_torchvision(maps: tf.Tensor) -> tf.Tensor:
    """Drops an odd last row and column, unless that would leave nothing."""
    return halve(maps, "VALID" if min(maps.shape[1:3]) > 1 else "SAME")


def _flatten(maps: tf.Tensor) -> tf.Tensor:
    """Adaptive average pooling to 7×7, flattened channels first as torchvision's dense weights expect."""
    if maps.shape[1:3] == (_POOLED_SIDE, _POOLED_SIDE):
        pooled = tf.transpose(maps, [0, 3, 1, 2])
    else:
        rows, columns = (tf.constant(_pooling_matrix(side), maps.dtype) for side in maps.shape[1:3])
        pooled = tf.einsum("nhwc,ih,jw->ncij", maps, rows, columns)
    return tf.reshape(pooled, [-1, maps.shape[3] * _POOLED_SIDE**2])


def _pooling_matrix(side: int) -> np.ndarray:
    cell, place = np.ix_(range(_POOLED_SIDE), range(side))
    inside = (place >= cell * side // _POOLED_SIDE) & (place * _POOLED_SIDE < (cell + 1) * side)
    return inside / inside.sum(axis=1, keepdims=True)


VGG19 = Network(vgg19, "cifar", 3000)
VGG19_IMAGENET = Network(vgg19_imagenet, "imagenet", 2000, imagenet_rate=0.01)  # no batch norm
