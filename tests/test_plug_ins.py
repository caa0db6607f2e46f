"""A user's own network, loss, method and noise."""

import csv
import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CLASSES,
    TINY,
    TWO_DEVICES,
    assert_same_weights,
    flags,
    picture,
    result_of,
    save,
    shown,
    start,
    stopped,
    weights_of,
    write_lines,
)

from tfnoise import api
from tfnoise.api import TrainSettings, UserError
from tfnoise.data.images import ResizeRule
from tfnoise.data.selection import select
from tfnoise.models.backbones.custom import Custom
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.runs import read_weights
from tfnoise.runtime.backend import keras, tf
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.training.devices import choose_devices
from tfnoise.training.methods.custom import users_method
from tfnoise.training.run_folder import RunFolder
from tfnoise.training.trainer import Trainer

MINE = """
import keras, numpy as np, pathlib
from keras import layers, ops
from tfnoise import api
pathlib.Path("executed").touch()

def net(shape):
    block = [layers.Conv2D(8, 3, 2, kernel_regularizer="l2"), layers.BatchNormalization(), layers.ReLU()]
    return keras.Sequential([keras.Input(shape), *block, layers.Dropout(0.2), layers.Conv2D(8, 3, 2)])

class Doubled(layers.Layer):
    def __init__(self, width):
        super().__init__()
        self.gain = self.add_weight((width,), "ones")

    def call(self, maps):
        return 2 * self.gain * maps

def odd_net(shape):
    return keras.Sequential([keras.Input(shape), layers.Conv2D(8, 3), Doubled(8), layers.Lambda(lambda x: x + 1)])

def gce(labels, logits):
    return (1 - ops.sum(labels * ops.softmax(logits), axis=1) ** 0.7) / 0.7

class Counting(api.Method):
    def initial_state(self, examples, classes):
        return {"times": np.zeros(examples), "mean": np.zeros((examples, classes))}

    def loss(self, batch):
        mean = 0.7 * batch.state["mean"] + 0.3 * ops.softmax(batch.logits)
        pull = ops.sum(batch.state["mean"] * ops.softmax(batch.logits), axis=1)
        return batch.plain_loss - pull, {"times": batch.state["times"] + 1, "mean": mean}

def darkest(labels, images, rate, random):
    light = images.mean(axis=(1, 2, 3))
    return np.where(light < np.quantile(light, rate), random.integers(3, size=len(labels)), labels)
"""
OWN = {"model": "mine.py:net", "method": "mine.py:gce", "noise": "mine.py:darkest", "noise_rate": 0.1}


@pytest.fixture
def mine(split_folder):
    write_lines("mine.py", MINE)
    return TINY | {"source": split_folder, "checkpoint_seconds": 0}


def last_checkpoint(run):
    return read_weights(max(Path(run, "checkpoints").glob("step-*")))[0]


@pytest.mark.parametrize("target", ["Category", "Crypt_Gs2"])
def test_a_stock_backbone_learns_and_opens_without_its_file(mine, target, monkeypatch):
    monkeypatch.setattr("tfnoise.training.warm_up._MOST_STEPS", 30)
    run = api.train(**mine | OWN | {"epochs": 10, "checkpoint_seconds": 30}, target=target, run_dir="run")
    assert run["test_accuracy"] > 0.85 and 0 < run["realised_noise_rate"] <= 0.1
    assert np.abs(weights_of("run")["backbone.4"]).max() > 0.05
    Path("mine.py").rename("away.py")
    assert (
        api.predict("run")["accuracy"]
        == api.attack("run", attack="pgd", steps=2)["clean_accuracy"]
        == run["test_accuracy"]
    )
    with pytest.raises(UserError, match="--plugin"):
        api.attack("run", attack="fgsm", loss="own")
    assert api.attack("run", attack="fgsm", loss="own", epsilon=0.3, plugin="away.py")["results"][0]["accuracy"] < 0.7
    api.load_model("run").keras.save("saved.keras")
    assert api.predict("saved.keras", source=mine["source"])["accuracy"] == run["test_accuracy"]
    layers = api.cca("run", model_dir="run")["layers"]
    assert [row["layer"] for row in layers] == ["block1", "block2", "softmax"]
    assert all(row["distance"] < 1e-3 < row["random"] for row in layers[1:])


def test_it_resumes_bit_for_bit_and_two_replicas_equal_accumulation(mine):
    settings = mine | OWN | {"method": "mine.py:Counting", "recipe": "cifar", "learning_rate": 0.01, "batch_size": 24}
    replicas = start(
        "train", *flags(**settings, run_dir="two"), "--json", prelude=TWO_DEVICES, CUDA_VISIBLE_DEVICES="-1"
    )
    api.train(**settings, micro_batch=12, run_dir="one")
    with stopped(RunFolder, "save", after=3):
        api.train(**settings, micro_batch=12, run_dir="stopped")
    assert result_of(start("train", "--flagfile=stopped/flags.txt", "--json"))["resumed_from_step"] == 3
    assert result_of(replicas)["replicas"] == 2
    assert_same_weights("one", "stopped")
    assert_same_weights("one", "two", 1e-5)
    for run in ("one", "two", "stopped"):
        assert last_checkpoint(run)["method.times"].tolist() == [2] * 72
        np.testing.assert_allclose(
            last_checkpoint(run)["method.mean"], last_checkpoint("one")["method.mean"], atol=1e-5
        )


def test_stock_layers_train_in_the_loop_and_change_no_state(mine):
    custom = Custom.of(PlugIn.of("mine.py:net"), 16, 16)
    classifier, images = (
        Classifier(Blueprint("net", CLASSES, ResizeRule(16, 16), custom=custom)),
        tf.random.uniform([6, 16, 16, 3]),
    )
    conv, norm, *_ = classifier.backbone.model.layers
    first, again, other = (
        classifier.training_outputs(255 * images, tf.float32, tf.constant([0, step], tf.int64)) for step in (0, 0, 1)
    )
    assert np.array_equal(first.outputs, again.outputs) and not np.array_equal(first.outputs, other.outputs)
    mean, variance = first.statistics.values()
    np.testing.assert_allclose([mean, variance], tf.nn.moments(conv(images), [0, 1, 2]), atol=1e-5)
    assert float(first.penalties[0]) == pytest.approx(0.01 * np.square(conv.kernel).sum(), rel=1e-5)
    assert norm.momentum == 0.99 and not norm.moving_mean.numpy().any()


def test_a_run_with_custom_layers_opens_through_its_export_and_executes_nothing(mine):
    run = api.train(**mine, model="mine.py:odd_net", run_dir="run")
    Path("executed").unlink()
    assert result_of(start("predict", "--model_dir=run", "--json"))["accuracy"] == run["test_accuracy"]
    assert not Path("executed").exists()
    again = {"model_dir": "run", "steps": 2, "learning_rate": 1e-3}
    with pytest.raises(UserError, match=r"executes no code.*odd_net.*--plugin"):
        api.transfer(**again)
    assert api.transfer(**again, plugin="mine.py", mode="full")["test_accuracy"] > 0.85
    assert api.cca("run", model_dir="run", plugin="mine.py")["layers"][0]["random"] > 0
    write_lines("mine.py", MINE.replace("2 * self.gain", "3 * self.gain"))
    with pytest.raises(UserError, match="has changed since"):
        api.load_model("run", plugin="mine.py")


@pytest.mark.parametrize(
    "loss",
    [
        keras.losses.CategoricalCrossentropy,
        keras.losses.CategoricalCrossentropy(from_logits=True),
        keras.losses.SparseCategoricalCrossentropy(),
        keras.losses.categorical_crossentropy,
        functools.partial(keras.losses.categorical_crossentropy, from_logits=True),
        keras.losses.KLDivergence(),
    ],
)
def test_kerass_own_losses_get_what_they_were_made_for(loss):
    labels, logits = tf.constant([0, 2]), tf.constant([[1.0, -2.0, 0.5], [3.0, 0.0, -1.0]])
    batch = api.Batch(labels, tf.one_hot(labels, 3), logits, None, None, None, {}, None)
    expected = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    np.testing.assert_allclose(users_method(PlugIn.of(loss)).loss(batch), expected, rtol=1e-4)


def test_its_source_is_part_of_a_runs_identity(mine):
    def folder(**given):
        settings = TrainSettings(**mine | given)
        return RunFolder(Trainer.of(settings, select(settings), choose_devices()))

    first = folder(**OWN)
    shutil.copy("mine.py", "copy.py")
    assert (
        folder(**OWN | {"method": "copy.py:gce"}).path
        == first.path
        != folder(**OWN | {"method": "mine.py:Counting"}).path
    )
    first.describe()
    write_lines("mine.py", MINE.replace("0.7", "0.5"))
    with pytest.raises(UserError, match="code differs"):
        folder(**OWN, run_dir=first.path).check()

    def power(exponent):
        return lambda labels, logits: logits**exponent

    assert folder(method=power(2)).path == folder(method=power(2)).path != folder(method=power(3)).path


def test_a_stored_noise_never_executes_its_file(mine, folder):
    name = api.make_labels(folder, noise="mine.py:darkest", noise_rate=0.5)["labels"]
    assert shown(folder, name) == shown(folder, noise="mine.py:darkest", noise_rate=0.5) != shown(folder)
    save(picture(99), folder / "cat" / "new.png")
    with pytest.raises(UserError, match=r"Give --noise=.*darkest again"):
        shown(folder, name)


def test_a_keras_classifier_is_a_source_and_a_judge_and_is_left_as_it_was(mine):
    layers = [keras.layers.Conv2D(6, 1), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")]
    (model := keras.Sequential([keras.Input((8, 8, 3)), *layers])).save("theirs.keras")
    before = model.get_weights()
    run = api.transfer(**mine, model_dir=model, mode="full", learning_rate=1e-3)
    loaded = api.load_model(run)
    assert run["test_accuracy"] == 1 and (loaded.keras.backbone.width, loaded.seen) == (6, (8, 8))
    assert all(map(np.array_equal, before, model.get_weights(), strict=True))
    for judge in ("theirs.keras", "mine.py:net"):
        assert api.audit(mine["source"], model_dir=judge)["agreement"] > 0.9


def test_a_study_takes_files_and_objects(mine, capsys):
    def squared(labels, logits, weight):
        return weight * keras.ops.sum((labels - logits) ** 2, axis=1)

    given = {
        "source": mine["source"],
        "model": "mine.py:odd_net",
        "method": [functools.partial(squared, weight=0.5)],
        "steps": 2,
    }
    result = api.study(**given, probe="attack --attack=fgsm --loss=own", also="--method=robust", jobs=2)
    assert not result["failed"] and result["finished"] == 2
    assert "The runs will take about" in capsys.readouterr().err
    rows = list(csv.DictReader(Path(result["results"]).read_text().splitlines()))
    assert {(row["model"], row["method"]) for row in rows} == {("odd_net", "squared_weight_0_5"), ("odd_net", "robust")}
    assert any("loss=own" in row["probe"] for row in rows)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "mine.py:gec"}, "has no gec.*gce"),
        ({"method": "broken.py:loss"}, r"broken\.py:loss, line 2: ZeroDivisionError"),
        ({"method": lambda labels, logits: logits}, "one value for each example"),
        ({"method": lambda labels, logits: labels[:, 0]}, "no gradient"),
        ({"model": lambda shape: None}, "must return a keras.Model"),
        ({"noise": lambda labels, *_: labels + 1}, "labels from 0 to 2"),
    ],
)
def test_mistakes_in_a_plug_in_are_named(mine, given, message):
    write_lines("broken.py", "def loss(labels, logits):", "    return 1 / 0")
    with pytest.raises(UserError, match=message):
        api.train(**mine | {"model": "mine.py:odd_net"} | given)
