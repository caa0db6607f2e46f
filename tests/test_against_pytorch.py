"""Needs the `bench` extra. PyTorch runs in a process of its own, as its libraries clash with TensorFlow's."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

from tfnoise import api
from tfnoise.data.images import ResizeRule
from tfnoise.models.classifier import Blueprint, Classifier, assign_weights
from tfnoise.models.scoring import Scorer
from tfnoise.models.weight_names import from_torch
from tfnoise.runtime.backend import tf
from tfnoise.training.devices import choose_devices
from tfnoise.training.recipes import make_plan, recipe_for
from tfnoise.training.step import Stepper

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="torchvision is not installed")


def in_pytorch(task, **arguments):
    subprocess.run([sys.executable, ROOT / "tests" / "pytorch_side.py", task, json.dumps(arguments)], check=True)
    return dict(np.load("theirs.npz"))


def ours_from(theirs, prefix):
    state = {}
    for name, value in theirs.items():
        if name.startswith(prefix) and "num_batches" not in name:
            name = name.removeprefix(prefix).removeprefix("backbone.").replace("_bn.", ".bn.")
            state[name] = value.swapaxes(0, 1) if name.startswith("head.") and value.ndim == 4 else value
    return from_torch(state)


def errors_after_three_steps(model, recipe, side, label_shape, passes, rate, smooth=False):
    """How far our update, and PyTorch's own in float32, are from PyTorch's in float64, relative to its size."""
    random, size = np.random.default_rng(0), 8 * passes
    images, labels = random.integers(0, 256, (3, size, side, side, 3), np.uint8), random.integers(0, 4, (3, size))
    codebook = random.uniform(-2, 2, (4, *label_shape)).astype(np.float32) if label_shape else None
    np.savez("batches.npz", images=images, labels=labels, **({"codebook": codebook} if label_shape else {}))
    settings = api.TrainSettings(
        model=model, recipe=recipe, epochs=3, batch_size=size, micro_batch=8, learning_rate=rate
    )
    blueprint, devices = Blueprint(model, tuple("abcd"), ResizeRule(side, side)), choose_devices("float32")
    plan = make_plan(settings, recipe_for(blueprint.network, settings.recipe), blueprint, size)
    rates = [rate * share for share in {"cifar": (1, 1, 0.1), "imagenet": (1, 0.1, 0.01)}[recipe]]
    theirs = in_pytorch("steps", model=model, rates=rates, passes=passes, smooth=smooth)
    before, single, double = (ours_from(theirs, prefix) for prefix in ("before/", "float32/", "float64/"))
    with devices.strategy.scope():
        classifier = Classifier(blueprint, codebook)
    weights = {name: weight for name, weight in classifier.named_weights().items() if name in before}
    assert weights.keys() == before.keys()
    assign_weights(weights, before)
    stepper = Stepper(classifier, plan, devices, 0)
    losses = [
        float(stepper((tf.constant(images[step]), tf.constant(labels[step]), tf.range(size, dtype=tf.int64)), step)[0])
        for step in range(3)
    ]
    names = [weight.name for weight in classifier.trainable_weights]

    def error(after):
        wrong = sum(np.square(after[name] - double[name]).sum() for name in names)
        return (wrong / sum(np.square(double[name] - before[name]).sum() for name in names)) ** 0.5

    assert losses[0] == pytest.approx(theirs["losses"][0], rel=1e-4)
    ours = error({name: weight.numpy() for name, weight in weights.items()})
    print(f"{model}, {recipe}: error in the update {ours:.1e}, PyTorch's own {error(single):.1e}")
    return ours, error(single)


@pytest.mark.parametrize(("recipe", "passes"), [("cifar", 1), ("imagenet", 2)])
def test_three_sgd_steps_match_to_rounding_without_kinks(monkeypatch, recipe, passes):
    monkeypatch.setattr(tf.nn, "relu", tf.nn.softplus)
    ours, _ = errors_after_three_steps("resnet20", recipe, 32, None, passes, rate=0.1, smooth=True)
    assert ours < 1e-4


@pytest.mark.parametrize(
    ("model", "recipe", "side", "label_shape", "passes"),
    [
        ("vgg19", "cifar", 32, None, 1),
        ("vgg19", "cifar", 32, (64, 64, 1), 1),
        ("resnet20", "cifar", 32, (112, 112, 1), 1),
        ("resnet110", "cifar", 32, (64, 64, 3), 1),
        ("resnet50", "imagenet", 64, None, 2),
        ("densenet121", "imagenet", 64, None, 2),
        ("vgg19_imagenet", "imagenet", 72, None, 1),
    ],
)
def test_three_sgd_steps_match_for_every_network(monkeypatch, model, recipe, side, label_shape, passes):
    """Rounding switches a few ReLUs, each of which moves the gradient visibly, so PyTorch's own error sets the bar."""
    monkeypatch.setattr("tfnoise.models.layers.Dropout.call", lambda self, values, training=False: values)
    ours, theirs = errors_after_three_steps(
        model, recipe, side, label_shape, passes, 1e-2 if model == "vgg19_imagenet" else 1e-4
    )
    assert ours < max(3e-3, 10 * theirs)


@pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="timm is not installed")
def test_transformers_give_timms_features_at_any_size():
    names = "vit_small_patch14_dinov2", "vit_base_patch16_clip_224", "vit_base_patch16_clip_quickgelu_224"
    theirs = in_pytorch("transformers", names=names, sizes=[(112, 112), (112, 224)])
    for name in names:
        backbone = api.load_model(name).keras.backbone
        for number in range(2):
            images, tokens = (theirs[f"{name}/{kind}{number}"] for kind in ("images", "tokens"))
            pooled = [tokens[:, 0]] if "clip" in name else [tokens[:, 0], tokens[:, 1:].mean(axis=1)]
            np.testing.assert_allclose(backbone(tf.constant(images)), np.hstack(pooled), atol=1e-4, err_msg=name)


@pytest.mark.realdata
@pytest.mark.parametrize("model", ["resnet50", "densenet121"])
def test_imagenet_weights_give_torchvisions_logits_and_top_1(real_data, model):
    folder, photos = real_data / f"{model}.tv_in1k", real_data / "imagenet-photos"
    theirs = in_pytorch("photos", model=model, weights=str(folder / "model.safetensors"), folder=str(photos))
    loaded = api.load_model(api.ModelSettings(model_dir=folder))
    np.testing.assert_allclose(Scorer(loaded.scores, loaded.rule)(theirs["pixels"]), theirs["logits"][:32], atol=1e-3)
    predictions = api.predict(api.PredictSettings(model_dir=folder, paths=(photos,)))["predictions"]
    truth = [Path(one["path"]).parent.name for one in predictions]
    ours, top = (
        np.array([one["class"] for one in predictions]),
        np.array(loaded.classes)[theirs["logits"].argmax(axis=1)],
    )
    print(f"{model}: top-1 {np.mean(ours == truth)}, torchvision {np.mean(top == truth)}, {np.sum(ours != top)} differ")
    np.testing.assert_array_equal(ours, top)
