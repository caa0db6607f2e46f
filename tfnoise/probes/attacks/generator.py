"""The generative universal perturbation of Poursaeed et al. (2018), as the label noise paper uses it."""

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.models.convolution import fixed_weights, never_alone
from tfnoise.models.layers import BatchNorm, Chain, Conv, Layer, Random, training_pass
from tfnoise.models.model import Model
from tfnoise.models.scoring import Scorer
from tfnoise.probes.attacks.goals import finite
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar
from tfnoise.storage.journal import Journal
from tfnoise.training.optimizers import Adam, Optimizer

_IMAGES, _BATCH_SIZE, _RATE = 3200, 32, 2e-4
_WIDTH, _BLOCKS = 64, 6


def _conv(random: Random, name: str, size: int, channels: int, filters: int, stride: int = 1) -> Conv:
    kernel = random.standard_normal((size, size, channels, filters), np.float32) * 0.02
    is_last = filters == 3
    return Conv(name, kernel, stride=stride, bias=is_last, norm=None if is_last else BatchNorm(f"{name}.bn", filters))


def _spread(maps: tf.Tensor) -> tf.Tensor:
    """Puts zeros between the positions, which makes the next convolution a transposed one of stride 2."""
    return tf.nn.depth_to_space(tf.pad(maps, [[0, 0]] * 3 + [[0, 3 * maps.shape[3]]]), 2)


class _Block(Layer):
    def __init__(self, random: Random, name: str, width: int) -> None:
        super().__init__()
        first, second = (_conv(random, f"{name}.{index}", 3, width, width) for index in (1, 2))
        self.branch = Chain(first, tf.nn.relu, second)

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        return maps + self.branch(maps)


def generator(random: Random) -> Layer:
    """Six residual blocks at a quarter of the size. A side that 4 does not divide comes out a little larger."""
    relu = tf.nn.relu
    return Chain(
        *(_conv(random, "in", 7, 3, _WIDTH), relu),
        *(_conv(random, "down1", 3, _WIDTH, 2 * _WIDTH, stride=2), relu),
        *(_conv(random, "down2", 3, 2 * _WIDTH, 4 * _WIDTH, stride=2), relu),
        *(_Block(random, f"block{index}", 4 * _WIDTH) for index in range(_BLOCKS)),
        *(_spread, _conv(random, "up1", 3, 4 * _WIDTH, 2 * _WIDTH), relu),
        *(_spread, _conv(random, "up2", 3, 2 * _WIDTH, _WIDTH), relu),
        *(_conv(random, "out", 7, _WIDTH, 3), tf.tanh),
    )


def train_perturbation(
    model: Model, examples: Examples, epsilon: float, steps: int, seed: int, journal: Journal
) -> np.ndarray:
    """[H, W, 3] with a largest entry of ε, which draws each image towards its least likely class."""
    random, rule = np.random.default_rng(seed), model.rule
    examples = examples.sample(min(_IMAGES, steps * _BATCH_SIZE), seed)
    least_likely = Scorer(model.scores, rule, model.seen, is_fixed=True).scores(examples).argmin(axis=1)
    pixels, network = examples.pixels(rule), generator(random)
    noise = tf.constant(random.random((1, rule.height, rule.width, 3), np.float32))
    optimizer = Optimizer({one.name: one for one in network.trainable_weights}, lambda *_: Adam(beta1=0.5, beta2=0.999))
    variables = optimizer.variables

    def perturbation() -> tf.Tensor:
        with training_pass(network, tf.zeros([2], tf.int64)):
            pattern = never_alone(lambda values: network(values, training=True), noise)[0, : rule.height, : rule.width]
        return epsilon * tf.math.divide_no_nan(pattern, tf.reduce_max(tf.abs(pattern)))

    @tf.function(autograph=False)
    def update(batch: tf.Tensor, aims: tf.Tensor, step: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            images = tf.clip_by_value(tf.cast(batch, tf.float32) / 255 + perturbation(), 0.0, 1.0)
            with fixed_weights():
                scores = model.scores(images)
            loss = tf.math.log(tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(aims, scores)))
        gradients = tape.gradient(loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        optimizer.apply(list(map(finite, gradients)), tf.constant(_RATE), step)

    size = min(_BATCH_SIZE, len(pixels))
    order = np.concatenate([random.permutation(len(pixels)) for _ in range(-(-steps * size // len(pixels)))])
    with bar("Training the generator", steps, "step") as progress:
        for step in journal.steps("generator.state", steps, [*variables, *optimizer.state().values()]):
            rows = order[step * size : (step + 1) * size]
            update(tf.constant(pixels[rows]), tf.constant(least_likely[rows]), tf.constant(step + 1, tf.float32))
            progress.update(step + 1 - progress.n)
    return perturbation().numpy()
