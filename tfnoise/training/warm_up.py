"""Teaches a tensor head's decoder its labels before it sees an image.

An untrained decoder passes little but noise back to the backbone, and in a run of a few hundred steps that costs
over ten points. Learning to draw the labels needs no images.
"""

from typing import NamedTuple

import numpy as np

from tfnoise.models.heads import TensorHead
from tfnoise.models.layers import Random, training_pass
from tfnoise.runtime.backend import tf
from tfnoise.settings.targets import MOST_DRAWN
from tfnoise.training.optimizers import Adam, Muon, Optimizer

_RATE, _LATENT_NOISE, _MOST_STEPS = 0.12, 0.1, 1000
_HINT_STRENGTH = 0.3  # as a share of the labels' spread
_LINEAR_OFFSET = 2.5  # in deviations above a ReLU's bend


class _Lesson(NamedTuple):
    inputs: np.ndarray  # [N, latent]
    shares: np.ndarray  # [N, K], of each label in what an input should decode to


def warm_up_decoder(head: TensorHead, seed: int, is_linear: bool = False) -> None:
    """Gives each class a random latent vector, and trains the decoder to move towards its label along that vector."""
    codebook, random = head.codebook.numpy(), np.random.default_rng(seed)
    classes, size = len(codebook), 32 if len(codebook) <= 32 else 64
    steps = min(_MOST_STEPS, 120 + 3 * classes)
    left, _, right = np.linalg.svd(random.normal(size=(classes, head.dense.bias.shape[0])), full_matrices=False)
    latents = left @ right / (left @ right).std()  # as far apart as their number allows

    pupil = TensorHead(random, 1, codebook)  # a copy on one device: replicas would only repeat each other
    pupil.decoder[-1].bias.assign(codebook.mean(axis=(0, 1, 2)))
    if is_linear:
        for norm in (layer.norm for layer in pupil.decoder if layer.norm):
            norm.offset.assign_add(tf.fill(norm.offset.shape, _LINEAR_OFFSET))
    weights = {weight.name: weight for layer in pupil.decoder for weight in layer.trainable_weights}
    optimizer = Optimizer(weights, lambda name, axes: Muon(0.6) if axes > 1 and ".output" not in name else Adam(0.3))

    @tf.function(autograph=False)
    def update(inputs: tf.Tensor, shares: tf.Tensor, step: tf.Tensor) -> None:
        targets = tf.tensordot(shares, pupil.codebook.value, 1)
        with tf.GradientTape() as tape, training_pass(pupil, tf.zeros([2], tf.int64)):
            loss = tf.reduce_mean(tf.square(pupil.decode(inputs, True) - targets))  # Smooth L1 stalls on 0 to 255
        optimizer.apply(tape.gradient(loss, optimizer.variables), _RATE * (1 - step / steps), step + 1)

    for step in range(steps):
        lesson = _blends(random, latents, step, size) if classes <= MOST_DRAWN else _hints(random, latents, size)
        update(*(tf.constant(values, tf.float32) for values in (*lesson, step)))
    for layer, taught in zip(head.decoder, pupil.decoder, strict=True):
        layer.set_weights(taught.get_weights())


def _blends(random: Random, latents: np.ndarray, step: int, size: int) -> _Lesson:
    """Each class in turn, with a little of another."""
    classes = len(latents)
    main = np.eye(classes)[np.arange(step * size, (step + 1) * size) % classes]
    second = np.eye(classes)[random.integers(classes, size=size)]
    shares = main + 0.6 * random.random((size, 1)) ** 2 * (second - main)
    return _Lesson(shares @ latents + random.normal(0, _LATENT_NOISE, (size, latents.shape[1])), shares)


def _hints(random: Random, latents: np.ndarray, size: int) -> _Lesson:
    """Any input, with a faint trace of each label in proportion to their overlap.

    Among many classes, a young backbone's output is near no class's vector, and blends teach nothing about such inputs.
    """
    inputs = random.normal(size=(size, latents.shape[1]))
    overlaps = inputs @ (latents - latents.mean(axis=0)).T
    usual_length = np.sqrt(np.square(overlaps).sum(axis=1).mean())
    return _Lesson(inputs, 1 / len(latents) + _HINT_STRENGTH * overlaps / usual_length)
