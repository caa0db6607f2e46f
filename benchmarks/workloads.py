"""What each contender does in one timed step. Frameworks are imported inside, as each has a process to itself."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.dataset import MANIFEST

Step = Callable[[], object]
LABEL_SHAPE = (64, 64, 1)
PHOTO_MODELS = ("resnet50", "densenet121", "vgg19_imagenet")
AIRBENCH_IMAGES = 8 * 50_000
HEAD_BATCH, _HEAD_WIDTH = 128, 512
_LEARNING_RATE = 0.01


@dataclass(frozen=True)
class Case:
    model: str
    tensor_head: bool
    inference: bool
    dataset: str  # a baked dataset's folder, which sets the image size and the classes

    @property
    def batch(self) -> int:
        return 32 if self.model in PHOTO_MODELS else 256 if self.model in ("fast", "airbench") else 128

    def open(self) -> Any:
        from tfnoise.data.dataset import Dataset

        return Dataset(Path(self.dataset), Path(self.dataset) / MANIFEST)

    def one_batch(self) -> tuple[np.ndarray, np.ndarray]:
        examples = self.open().train.sample(self.batch, 0)
        return examples.pixels() / np.float32(255), examples.labels

    def codebook(self) -> np.ndarray:
        return np.random.default_rng(0).uniform(-1, 1, (len(self.open().classes), *LABEL_SHAPE)).astype(np.float32)


def ours(case: Case) -> Step:
    """Training reads and augments its batches from the records. Inference runs the exported SavedModel."""
    from tfnoise.data.pipeline import Batches
    from tfnoise.models.classifier import Blueprint, Classifier
    from tfnoise.models.export import export
    from tfnoise.runtime.backend import tf
    from tfnoise.settings.training import TrainSettings
    from tfnoise.training.devices import choose_devices
    from tfnoise.training.recipes import make_plan, recipe_for
    from tfnoise.training.step import Stepper

    dataset, devices = case.open(), choose_devices()
    with (tf.distribute.get_strategy() if case.inference else devices.strategy).scope():
        blueprint = Blueprint(case.model, tuple(dataset.classes), dataset.rule)
        classifier = Classifier(blueprint, case.codebook() if case.tensor_head else None)
    classifier.adapt(dataset.train.sample(64, 0).pixels())
    if case.inference:
        with tempfile.TemporaryDirectory() as folder:
            export(classifier, Path(folder) / "model")
            served, images = tf.saved_model.load(f"{folder}/model"), tf.constant(case.one_batch()[0])
        return lambda: served.serve(images).numpy()
    target = "Crypt_Gs2" if case.tensor_head else "Category"
    settings = TrainSettings(model=case.model, target=target, batch_size=case.batch, learning_rate=_LEARNING_RATE)
    plan = make_plan(settings, recipe_for(blueprint.network), blueprint, len(dataset.train), devices.replicas)
    stepper, steps = Stepper(classifier, plan, devices, 0), itertools.count()
    batches = Batches(dataset.train, plan.batch_size, plan.recipe.augmentation, True, 0)
    stream = devices.distribute(batches, range(10**9))
    return lambda: float(stepper(next(stream), next(steps))[0])


def pytorch(case: Case, tuned: bool = False, compiled: bool = False) -> Step:
    """On one batch that is already in memory. Tuned is channels last, with bfloat16 for training where native."""
    import torch
    from torch_networks import Network

    layout = torch.channels_last if tuned else torch.contiguous_format
    network = Network(case.model, len(case.open().classes), LABEL_SHAPE if case.tensor_head else None)
    network = network.to(memory_format=layout).train(not case.inference)
    images, labels = map(torch.tensor, case.one_batch())
    images = images.permute(0, 3, 1, 2).contiguous(memory_format=layout)
    codebook = torch.tensor(case.codebook()).permute(0, 3, 1, 2).contiguous()
    forward = torch.compile(network, options={"freezing": case.inference}) if compiled else network
    optimizer = torch.optim.SGD(network.parameters(), _LEARNING_RATE, momentum=0.9, weight_decay=1e-4, fused=tuned)

    @torch.no_grad()
    def infer() -> object:
        outputs = forward(images)
        return torch.cdist(outputs.flatten(1), codebook.flatten(1)) if case.tensor_head else outputs

    def train() -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=tuned and torch.cpu._is_avx512_bf16_supported()):
            outputs = forward(images).float()
        functions = torch.nn.functional
        loss = (
            functions.smooth_l1_loss(outputs, codebook[labels])
            if case.tensor_head
            else functions.cross_entropy(outputs, labels)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return infer if case.inference else train


def plain_keras(case: Case) -> Step:
    """Stock layers and defaults, on one batch that is already in memory."""
    import keras
    from keras_networks import network

    images, labels = case.one_batch()
    model = network(case.model, images.shape[1:], len(case.open().classes), case.tensor_head)
    if case.inference:
        return lambda: model.predict_on_batch(images)
    loss = keras.losses.Huber() if case.tensor_head else keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(_LEARNING_RATE, momentum=0.9), loss)
    targets = case.codebook()[labels] if case.tensor_head else labels
    return lambda: model.train_on_batch(images, targets)


def _head_inputs() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    codebook = random.uniform(-1, 1, (10, *LABEL_SHAPE)).astype(np.float32)
    return random.random((HEAD_BATCH, _HEAD_WIDTH), np.float32), random.integers(10, size=HEAD_BATCH), codebook


def _gradient_step(head: Any, loss: Callable[[Any], Any], features: np.ndarray) -> Step:
    from tfnoise.runtime.backend import tf

    @tf.function
    def step(inputs: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            value = tf.reduce_mean(loss(inputs))
        return tape.gradient(value, [inputs, *(weight.value for weight in head.trainable_weights)])

    return lambda: step(features)


def our_head() -> Step:
    """The tensor head alone, in the arithmetic that training uses."""
    from tfnoise.models.heads import TensorHead
    from tfnoise.models.layers import training_pass
    from tfnoise.models.precision import cpu_precision
    from tfnoise.runtime.backend import tf

    features, labels, codebook = _head_inputs()
    head = TensorHead(np.random.default_rng(0), _HEAD_WIDTH, codebook)

    def loss(inputs: tf.Tensor) -> tf.Tensor:
        with training_pass(head, tf.zeros([2], tf.int64)):
            return head.loss(head(inputs, training=True, dtype=tf.as_dtype(cpu_precision())), labels)

    return _gradient_step(head, loss, features)


def keras_head() -> Step:
    from tfnoise.runtime.backend import keras  # isort: skip
    from keras_networks import decoder

    features, labels, codebook = _head_inputs()
    inputs = keras.Input([_HEAD_WIDTH])
    head = keras.Model(inputs, decoder(inputs))
    return _gradient_step(
        head, lambda batch: keras.losses.huber(codebook[labels], head(batch, training=True)), features
    )


def flops_per_image(case: Case) -> int:
    """Of direct convolutions and products, as PyTorch counts them."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode
    from torch_networks import Network

    dataset = case.open()
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = Network(case.model, len(dataset.classes), LABEL_SHAPE if case.tensor_head else None)
        outputs = network(torch.empty(2, 3, dataset.rule.height, dataset.rule.width))
        if not case.inference:
            outputs.sum().backward()
    return counter.get_total_flops() // 2


def matrix_product(precision: str, side: int) -> Step:
    from tfnoise.runtime.backend import tf

    matrix = tf.cast(tf.random.normal([side, side]), precision)
    product = tf.function(lambda values: values @ values)
    return lambda: product(matrix)
