"""The two heads. Each turns features into outputs, and outputs into a loss and one score for each class."""

import numpy as np

from tfnoise.models.convolution import from_phases, is_plain, never_alone, upsample, upsample_in_phases
from tfnoise.models.layers import BatchNorm, Dense, Layer, Random, cast_like, fan_in_uniform
from tfnoise.runtime.backend import keras, tf

_LEAK = 0.01


class Head(Layer):
    rough_scale = 1.0  # brings `scores` near to logits while training, before they are calibrated

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
        """[N] float32, for [N] labels or [N, K] chances. `smoothing` is label smoothing, for the head that has it."""
        raise NotImplementedError

    def scores(self, outputs: tf.Tensor) -> tf.Tensor:
        """[N, K] float32 logits, before calibration."""
        raise NotImplementedError


class OneHotHead(Head):
    def __init__(self, random: Random, width: int, classes: int) -> None:
        super().__init__("head")
        self.dense = Dense("head.output", random, width, classes)

    def call(self, features: tf.Tensor, *, dtype: tf.DType = tf.float32) -> tf.Tensor:
        return self.dense(features)  # too small to gain from 16 bits

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
        classes = outputs.shape[-1]
        targets = (labels if len(labels.shape) == 2 else tf.one_hot(labels, classes)) * (
            1 - smoothing
        ) + smoothing / classes
        return tf.nn.softmax_cross_entropy_with_logits(targets, outputs)

    def scores(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs


class Conv2DTranspose(Layer):
    """A row of the tensor-label paper's Table 1, with its batch norm and leaky ReLU unless it is the last.

    The first makes a map from a vector. The others double the side of a map held in `phases` by `phases`.
    """

    def __init__(
        self, name: str, random: Random, size: int, channels: int, filters: int, phases: int, last: bool
    ) -> None:
        super().__init__()
        shape = (size, size, channels, filters)
        self.kernel = self.new_weight(f"{name}.weight", fan_in_uniform(random, shape, size * size * filters))
        self.bias = self.new_weight(f"{name}.bias", np.zeros(filters))
        self.norm = None if last else BatchNorm(f"{name}.bn", filters)
        self.phases = phases

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.norm is not None and self.norm.uses_batch(training):
            maps = self._linear(values, self.kernel)
            by_channel = tf.reshape(maps, [-1, maps.shape[1], maps.shape[2] * self._copies(maps), self.bias.shape[0]])
            maps = tf.reshape(self.norm(by_channel, bias=self.bias), [-1, *maps.shape[1:]])
        else:
            kernel, bias = (self.kernel, self.bias) if self.norm is None else self.norm.folded(self.kernel, self.bias)
            maps = self._linear(values, kernel)
            maps = tf.nn.bias_add(maps, tf.tile(cast_like(bias, maps), [self._copies(maps)]))
        return maps if self.norm is None else tf.nn.leaky_relu(maps, _LEAK)

    def _copies(self, maps: tf.Tensor) -> int:
        return maps.shape[3] // self.bias.shape[0]

    def _linear(self, values: tf.Tensor, kernel: keras.Variable | tf.Tensor) -> tf.Tensor:
        kernel = cast_like(kernel, values)
        size, _, channels, filters = kernel.shape
        if values.shape.rank == 2:
            maps = values @ tf.reshape(tf.transpose(kernel, [2, 0, 1, 3]), [channels, -1])
            return tf.reshape(maps, [-1, size, size, filters])
        if is_plain():
            return upsample(values, kernel)
        held = round((values.shape[3] // channels) ** 0.5)
        if held > self.phases:
            values = from_phases(values, held)
        return upsample_in_phases(values, kernel, self.phases)


class TensorHead(Head):
    """Decodes features into a tensor, which is compared with each class's label in the [K, H, W, C] codebook."""

    rough_scale = 2.5

    def __init__(self, random: Random, width: int, codebook: np.ndarray) -> None:
        super().__init__("head")
        _, side, _, channels = codebook.shape
        latent = 64 if channels == 1 else 128
        self.norm = BatchNorm("head.bn", width)
        self.dense = Dense("head.dense", random, width, latent)
        self.decoder = [
            Conv2DTranspose("head.deconv1", random, side // 16, latent, latent, phases=1, last=False),
            Conv2DTranspose("head.deconv2", random, 4, latent, latent // 2, phases=1, last=False),
            Conv2DTranspose("head.deconv3", random, 4, latent // 2, latent // 4, phases=1, last=False),
            Conv2DTranspose("head.deconv4", random, 4, latent // 4, latent // 8, phases=1, last=False),
            Conv2DTranspose("head.output", random, 4, latent // 8, channels, phases=2, last=True),
        ]
        self.codebook = self.new_weight("head.codebook", codebook, trainable=False)

    def call(self, features: tf.Tensor, training: bool = False, *, dtype: tf.DType = tf.float32) -> tf.Tensor:
        latents = tf.cast(self.dense(tf.nn.leaky_relu(self.norm(features), _LEAK)), dtype)
        return never_alone(lambda values: self.decode(values, training), latents)

    def decode(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        for layer in self.decoder:
            values = layer(values, training=training)
        values = tf.cast(values, tf.float32)
        return values if is_plain() else from_phases(values, 4)

    def loss(self, outputs: tf.Tensor, labels: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
        codebook = self.codebook.value
        return smooth_l1(
            outputs - (tf.tensordot(labels, codebook, 1) if len(labels.shape) == 2 else tf.gather(codebook, labels))
        )

    def scores(self, outputs: tf.Tensor) -> tf.Tensor:
        """Minus the squared distance to each label, less a term common to all classes, over the labels' spread.

        Measuring from the mean label keeps float32 exact enough for labels that lie close together far from zero.
        """
        labels = tf.reshape(self.codebook.value, [-1, self._size])
        centre = tf.reduce_mean(labels, axis=0)
        labels -= centre
        lengths = tf.reduce_sum(tf.square(labels), axis=1)
        overlap = tf.matmul(tf.reshape(outputs, [-1, self._size]) - centre, labels, transpose_b=True)
        return (2 * overlap - lengths) / tf.reduce_mean(lengths)

    @property
    def _size(self) -> int:
        return int(np.prod(self.codebook.shape[1:]))


def smooth_l1(errors: tf.Tensor) -> tf.Tensor:
    """The mean for each example, with β = 1. Holding `slope` fixed gives the exact gradient in one multiplication."""
    slope = tf.stop_gradient(tf.clip_by_value(errors, -1.0, 1.0))
    return tf.reduce_mean(slope * (errors - 0.5 * slope), axis=list(range(1, len(errors.shape))))
