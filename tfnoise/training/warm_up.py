"""Teaches a tensor head's decoder its labels before it sees an image.

An untrained decoder passes little but noise back to the backbone, and in a run of a few hundred steps that costs
over ten points. Learning to draw the labels needs no images, and takes seconds.
"""

import numpy as np

from tfnoise.backend import tf
from tfnoise.models.heads import TensorHead
from tfnoise.models.layers import training_pass
from tfnoise.training.optimizers import Adam, Muon, Rule

_RATE, _LATENT_NOISE = 0.12, 0.1


def warm_up_decoder(head: TensorHead, seed: int) -> None:
    """Gives each class a random latent vector, and trains blends of those to decode to blends of the labels."""
    codebook, random = head.codebook.numpy(), np.random.default_rng(seed)
    classes, size = len(codebook), 32 if len(codebook) <= 32 else 64
    steps = min(1000, 120 + 3 * classes)
    left, _, right = np.linalg.svd(random.normal(size=(classes, head.dense.bias.shape[0])), full_matrices=False)
    latents = left @ right / (left @ right).std()  # as far apart as their number allows

    pupil = TensorHead(random, 1, codebook)  # a copy on one device: replicas would only repeat each other
    pupil.decoder[-1].bias.assign(codebook.mean(axis=(0, 1, 2)))
    weights = [weight for layer in pupil.decoder for weight in layer.trainable_weights]
    variables = [weight.value for weight in weights]
    rules: list[Rule] = [
        Muon(0.6) if len(one.shape) > 1 and ".output" not in one.name else Adam(0.3) for one in weights
    ]
    states = [[tf.Variable(tf.zeros(one.shape)) for _ in rule.slots] for one, rule in zip(weights, rules, strict=True)]

    @tf.function(autograph=False)
    def update(pairs: tf.Tensor, shares: tf.Tensor, inputs: tf.Tensor, step: tf.Tensor) -> None:
        targets = tf.reduce_sum(tf.gather(pupil.codebook.value, pairs) * shares[..., None, None, None], axis=1)
        with tf.GradientTape() as tape, training_pass(tf.zeros([2], tf.int64)):
            loss = tf.reduce_mean(tf.square(pupil.decode(inputs) - targets))  # Smooth L1 stalls on labels of 0 to 255
        for variable, gradient, rule, state in zip(
            variables, tape.gradient(loss, variables), rules, states, strict=True
        ):
            if gradient is not None:
                rule.apply(variable, gradient, state, _RATE * (1 - step / steps), step + 1)

    for step in range(steps):
        pairs = np.column_stack(
            [np.arange(step * size, (step + 1) * size) % classes, random.integers(classes, size=size)]
        )
        other = 0.6 * random.random(size) ** 2
        shares = np.column_stack([1 - other, other])
        inputs = (latents[pairs] * shares[..., None]).sum(axis=1) + random.normal(
            0, _LATENT_NOISE, (size, latents.shape[1])
        )
        update(tf.constant(pairs), *(tf.constant(values, tf.float32) for values in (shares, inputs, step)))
    for layer, taught in zip(head.decoder, pupil.decoder, strict=True):
        layer.set_weights(taught.get_weights())
