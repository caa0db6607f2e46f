"""Vision transformers (Dosovitskiy et al. 2021) with timm's names for their weights: DINOv2 and CLIP's image tower."""

from typing import NamedTuple

import numpy as np

from tfnoise.models.backbones.backbone import Backbone, Network
from tfnoise.models.convolution import weight_work
from tfnoise.models.layers import Dense, Layer, Random, cast_like
from tfnoise.models.resampling import resized
from tfnoise.runtime.backend import keras, tf

HEAD_WIDTH = 64
_EXPANSION = 4
_BYTES_PER_VALUE = 100  # that a float32 training pass holds in each block, for each value of a token


class Shape(NamedTuple):
    family: str  # dinov2, clip, or clip_quickgelu, which approximates GELU by a sigmoid
    width: int
    depth: int
    patch: int
    grid: int  # patches along each side of the stored position embedding
    pools_earlier: bool = False  # the features go on with the mean patch of earlier blocks

    @property
    def is_clip(self) -> bool:
        return self.family.startswith("clip")

    @property
    def last_width(self) -> int:
        """Of the features that come from the last block, which are the first."""
        return self.width * (1 if self.is_clip else 2)

    @property
    def earlier_blocks(self) -> list[int]:
        """They still hold the colours and textures that tell fine classes apart."""
        return sorted({self.depth * quarter // 4 for quarter in (1, 2, 3)} - {0}) if self.pools_earlier else []

    @property
    def network(self) -> Network:
        held = _BYTES_PER_VALUE * self.width * self.depth // self.patch**2
        return Network(lambda random: Transformer(random, self), "imagenet", held)

    def fitting(self, side: float) -> int:
        """The nearest side that is a whole number of patches."""
        return max(1, round(side / self.patch)) * self.patch


class LayerNorm(Layer):
    def __init__(self, name: str, shape: Shape) -> None:
        super().__init__()
        self.scale = self.new_weight(f"{name}.weight", np.ones(shape.width))
        self.offset = self.new_weight(f"{name}.bias", np.zeros(shape.width))
        self.epsilon = 1e-5 if shape.is_clip else 1e-6

    def call(self, tokens: tf.Tensor, training: bool = False) -> tf.Tensor:
        if tokens.dtype == tf.bfloat16 and not training:
            return self._fused(tokens) * cast_like(self.scale, tokens) + cast_like(self.offset, tokens)
        values = tf.cast(tokens, tf.float32)
        values -= tf.reduce_mean(values, -1, keepdims=True)
        values *= tf.math.rsqrt(tf.reduce_mean(values * values, -1, keepdims=True) + self.epsilon)
        return tf.cast(values * self.scale.value + self.offset.value, tokens.dtype)

    def _fused(self, tokens: tf.Tensor) -> tf.Tensor:
        """A batch norm with a channel for each token: the form that oneDNN replaces by its own layer norm."""
        count, none = tf.shape(tokens)[0], tf.constant([])
        normalised = tf.raw_ops.FusedBatchNormV3(
            x=tf.reshape(tokens, [1, count, tokens.shape[1], 1]),
            scale=tf.fill([count], 1.0),
            offset=tf.fill([count], 0.0),
            mean=none,
            variance=none,
            epsilon=self.epsilon,
            data_format="NCHW",
        )
        return tf.reshape(normalised.y, tf.shape(tokens))


class Block(Layer):
    """On [images × tokens, width]: in two axes, oneDNN fuses each product with its bias and activation."""

    def __init__(self, name: str, random: Random, shape: Shape) -> None:
        super().__init__()
        width, self.is_quick = shape.width, shape.family == "clip_quickgelu"
        self.norm1, self.norm2 = LayerNorm(f"{name}.norm1", shape), LayerNorm(f"{name}.norm2", shape)
        self.qkv = Dense(f"{name}.attn.qkv", random, width, 3 * width)
        self.projection = Dense(f"{name}.attn.proj", random, width, width)
        self.expansion = Dense(f"{name}.mlp.fc1", random, width, _EXPANSION * width)
        self.contraction = Dense(f"{name}.mlp.fc2", random, _EXPANSION * width, width)
        self.gain1, self.gain2 = (
            None if shape.is_clip else self.new_weight(f"{name}.ls{number}.gamma", np.ones(width)) for number in (1, 2)
        )

    def call(self, tokens: tf.Tensor, *, count: int) -> tf.Tensor:
        """`count` tokens belong to each image."""
        width = tokens.shape[1]
        query_gain = np.repeat(np.array([HEAD_WIDTH**-0.5, 1, 1], np.float32), width)
        heads = tf.reshape(
            _scaled(self.qkv, query_gain, self.norm1(tokens)), [-1, count, 3 * width // HEAD_WIDTH, HEAD_WIDTH]
        )
        queries, keys, values = (tf.transpose(one, [0, 2, 1, 3]) for one in tf.split(heads, 3, 2))
        attended = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ values
        attended = tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, width])
        tokens = _scaled(self.projection, self.gain1, attended) + tokens
        hidden = self.expansion(self.norm2(tokens))
        hidden = hidden * tf.sigmoid(1.702 * hidden) if self.is_quick else tf.nn.gelu(hidden)
        return _scaled(self.contraction, self.gain2, hidden) + tokens


def _scaled(dense: Dense, gain: keras.Variable | np.ndarray | None, values: tf.Tensor) -> tf.Tensor:
    """`dense(values) * gain`, with the gain in the weights."""
    if gain is None:
        return dense(values)
    with weight_work():
        kernel, bias = (tf.convert_to_tensor(one) * tf.convert_to_tensor(gain) for one in (dense.kernel, dense.bias))
    return tf.nn.bias_add(values @ cast_like(kernel, values), cast_like(bias, values))


class Transformer(Backbone):
    """Its features are the class token and, for DINOv2, whose patches are trained too, their mean."""

    def __init__(self, random: Random, shape: Shape) -> None:
        super().__init__()
        self.shape, self.width = shape, shape.last_width + shape.width * len(shape.earlier_blocks)
        self.embedding = Dense("patch_embed.proj", random, shape.patch**2 * 3, shape.width)
        self.class_token = self.new_weight("cls_token", np.zeros(shape.width))
        self.positions = self.new_weight("pos_embed", random.normal(0, 0.02, (1 + shape.grid**2, shape.width)))
        self.first_norm = LayerNorm("norm_pre", shape) if shape.is_clip else None
        self.blocks = [Block(f"blocks.{index}", random, shape) for index in range(shape.depth)]
        self.last_norm = LayerNorm("norm", shape)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.activations(images)["features"]

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        patch, width = self.shape.patch, self.shape.width
        grid = images.shape[1] // patch, images.shape[2] // patch
        count, outputs = 1 + grid[0] * grid[1], {}
        patches = tf.transpose(tf.reshape(images, [-1, patch, grid[1], patch * 3]), [0, 2, 1, 3])
        tokens = tf.reshape(self.embedding(tf.reshape(patches, [-1, patch * patch * 3])), [-1, count - 1, width])
        tokens = tf.pad(tokens, [[0, 0], [1, 0], [0, 0]]) + cast_like(self._positions(grid), tokens)
        tokens = tf.reshape(tokens, [-1, width])
        tokens = self.first_norm(tokens) if self.first_norm else tokens
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens, count=count)
            outputs[f"block{number}"] = tf.reshape(tf.reshape(tokens, [-1, count, width])[:, 1:], [-1, *grid, width])
        tokens = tf.reshape(self.last_norm(tf.cast(tokens, tf.float32)), [-1, count, width])
        pooled = [tokens[:, 0]] if self.shape.is_clip else [tokens[:, 0], tf.reduce_mean(tokens[:, 1:], 1)]
        for number in self.shape.earlier_blocks:  # the last norm brings them to the others' scale
            pooled.append(self.last_norm(tf.reduce_mean(tf.cast(outputs[f"block{number}"], tf.float32), [1, 2])))
        return outputs | {"features": tf.concat(pooled, 1)}

    def _positions(self, grid: tuple[int, int]) -> tf.Tensor:
        """[1 + patches, width], with the class token in its first row.

        It is resized as in timm. Without antialiasing, as in transformers, DINOv2 is six points worse at 112 px.
        """
        with weight_work():
            stored = tf.convert_to_tensor(self.positions)
            square = tf.reshape(stored[1:], [1, self.shape.grid, self.shape.grid, -1])
            places = tf.reshape(resized(square, grid), [-1, self.shape.width])
            return tf.concat([stored[:1] + tf.convert_to_tensor(self.class_token), places], 0)
