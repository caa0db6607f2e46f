"""The layers of every network, with PyTorch's conventions and names for their weights.

Weights are float32 and a layer computes in its input's type, so one model trains in 16 bits and scores in 32. Keras
hands `training=` down to the layers that take it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from tfnoise.models.convolution import convolve, weight_work
from tfnoise.models.gpus import on_cpu
from tfnoise.runtime.backend import keras, tf

Random = np.random.Generator
_EPSILON = 1e-5


_dropout_seed: ContextVar[tf.Tensor | None] = ContextVar("dropout seed", default=None)


@contextmanager
def training_pass(model: keras.Layer, seed: tf.Tensor) -> Iterator[keras.StatelessScope]:
    """Makes a call with `training=True` a pure function of the weights and of `seed`, which is [2] int64.

    No state changes. Each batch norm leaves its batch's own statistics in the scope, so that the loop can average them
    over micro-batches and devices as it does the gradients.
    """
    layers = model._flatten_layers()  # no public call lists nested layers
    momenta = [(one, one.momentum) for one in layers if isinstance(one, BatchNorm | keras.layers.BatchNormalization)]
    generators = [one for one in model.non_trainable_variables if one.name == "seed_generator_state"]
    seeds = [
        tf.random.stateless_uniform([2], _stream(seed, number), 0, 2**30, tf.int32) for number in range(len(generators))
    ]
    token = _dropout_seed.set(seed)
    try:
        for norm, _ in momenta:
            norm.momentum = 0.0
        states = [(one, tf.cast(value, one.dtype)) for one, value in zip(generators, seeds, strict=True)]
        with keras.StatelessScope(states, collect_losses=True, initialize_variables=False) as scope:
            yield scope
    finally:
        _dropout_seed.reset(token)
        for norm, momentum in momenta:
            norm.momentum = momentum


def in_training_pass() -> bool:
    return _dropout_seed.get() is not None


def _stream(seed: tf.Tensor, number: int) -> tf.Tensor:
    return seed + tf.constant([number << 32, 0], tf.int64)


class Built:
    """Makes its weights at once, from explicit sizes and an explicit source of randomness."""

    add_weight: Callable[..., keras.Variable]

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)  # type: ignore[call-arg]
        self.built = True

    def new_weight(self, name: str, value: np.ndarray, trainable: bool = True) -> keras.Variable:
        value = np.asarray(value, np.float32)
        return self.add_weight(
            name=name, shape=value.shape, initializer=lambda *_, **__: value, trainable=trainable, autocast=False
        )


class Layer(Built, keras.Layer):
    pass


class BuiltModel(Built, keras.Model):
    pass


def cast_like(weight: keras.Variable | tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    with weight_work():
        return tf.cast(tf.convert_to_tensor(weight), values.dtype)


def fan_in_uniform(random: Random, shape: tuple[int, ...], fan_in: int) -> np.ndarray:
    return (2 * random.random(shape, np.float32) - 1) * np.float32(fan_in**-0.5)


def he_normal(random: Random, size: int, channels: int, filters: int) -> np.ndarray:
    return random.standard_normal((size, size, channels, filters), np.float32) * (2 / (size * size * filters)) ** 0.5


class Dense(Layer):
    def __init__(self, name: str, random: Random, inputs: int, outputs: int, deviation: float | None = None) -> None:
        super().__init__()
        shape = (inputs, outputs)
        kernel = (
            random.standard_normal(shape, np.float32) * deviation
            if deviation
            else fan_in_uniform(random, shape, inputs)
        )
        self.kernel = self.new_weight(f"{name}.weight", kernel)
        self.bias = self.new_weight(f"{name}.bias", np.zeros(outputs))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(values @ cast_like(self.kernel, values), cast_like(self.bias, values))


class Dropout(Layer):
    def __init__(self, rate: float, stream: int) -> None:
        super().__init__()
        self.rate, self.stream = rate, stream

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return values
        if (seed := _dropout_seed.get()) is None:
            return tf.nn.dropout(values, self.rate)
        return tf.nn.experimental.stateless_dropout(values, self.rate, _stream(seed, self.stream))


class BatchNorm(Layer):
    """Over the last axis, with the fused kernel: Keras's own is a chain of element-wise ops."""

    def __init__(self, name: str, channels: int, scale: bool = True) -> None:
        super().__init__()
        self.scale = self.new_weight(f"{name}.weight", np.ones(channels), trainable=scale)
        self.offset = self.new_weight(f"{name}.bias", np.zeros(channels))
        self.mean = self.new_weight(f"{name}.running_mean", np.zeros(channels), trainable=False)
        self.variance = self.new_weight(f"{name}.running_var", np.ones(channels), trainable=False)
        self.momentum = 0.9

    def uses_batch(self, training: bool) -> bool:
        """A frozen batch norm keeps to its stored statistics."""
        return bool(training) and self.trainable

    def call(self, values: tf.Tensor, training: bool = False, *, bias: keras.Variable | None = None) -> tf.Tensor:
        """Normalises `values + bias` without adding them: the bias only moves the mean."""
        maps = values if values.shape.rank == 4 else values[:, None, None, :]
        if on_cpu() and maps.shape[3] % 16:  # oneDNN's 16-bit kernel for such widths is thirty times slower
            maps = tf.cast(maps, tf.float32)
        weights = tf.convert_to_tensor(self.scale), tf.convert_to_tensor(self.offset)
        shift = 0.0 if bias is None else tf.convert_to_tensor(bias)
        if self.uses_batch(training):
            maps, mean, variance = tf.compat.v1.nn.fused_batch_norm(maps, *weights, epsilon=_EPSILON)
            for running, batch in ((self.mean, mean + shift), (self.variance, variance)):
                running.assign(batch + self.momentum * (running.value - batch) if self.momentum else batch)
        else:
            stored = self.mean.value - shift, tf.convert_to_tensor(self.variance)
            maps, _, _ = tf.compat.v1.nn.fused_batch_norm(maps, *weights, *stored, _EPSILON, is_training=False)
        return tf.cast(maps if values.shape.rank == 4 else maps[:, 0, 0, :], values.dtype)

    def folded(self, kernel: keras.Variable, bias: keras.Variable | None) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel and bias of one layer that does the work of a linear one and of this, in inference."""
        with weight_work():
            gain = self.scale.value * tf.math.rsqrt(self.variance.value + _EPSILON)
            shift = 0.0 if bias is None else bias.value
            return kernel.value * gain, self.offset.value + (shift - self.mean.value) * gain


class Conv(Layer):
    """A convolution, and the batch norm that follows it if `norm` is given."""

    def __init__(
        self, name: str, kernel: np.ndarray, *, stride: int = 1, bias: bool = False, norm: BatchNorm | None = None
    ) -> None:
        super().__init__()
        self.kernel = self.new_weight(f"{name}.weight", kernel)
        self.bias = self.new_weight(f"{name}.bias", np.zeros(kernel.shape[-1])) if bias else None
        self.stride, self.norm = stride, norm

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.norm is not None and self.norm.uses_batch(training):
            return self.norm(convolve(images, cast_like(self.kernel, images), self.stride), bias=self.bias)
        kernel, bias = (self.kernel, self.bias) if self.norm is None else self.norm.folded(self.kernel, self.bias)
        maps = convolve(images, cast_like(kernel, images), self.stride)
        return maps if bias is None else tf.nn.bias_add(maps, cast_like(bias, images))


def conv_norm(
    name: str, norm_name: str, random: Random, size: int, channels: int, filters: int, stride: int = 1
) -> Conv:
    return Conv(name, he_normal(random, size, channels, filters), stride=stride, norm=BatchNorm(norm_name, filters))


class Chain(Layer):
    """Layers and plain functions, one after another."""

    def __init__(self, *steps: Callable[[tf.Tensor], tf.Tensor]) -> None:
        super().__init__()
        self.steps = list(steps)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        for step in self.steps:
            values = step(values)
        return values


def running_statistics(model: keras.Layer) -> dict[str, keras.Variable]:
    """Those of each of our batch norms that is not frozen."""
    norms = (one for one in model._flatten_layers() if isinstance(one, BatchNorm) and one.trainable)
    return {weight.name: weight for norm in norms for weight in (norm.mean, norm.variance)}
