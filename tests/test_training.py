import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, TINY, assert_same_weights, flags, start, stopped, weights_of, write_classes
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tfnoise import api
from tfnoise.api import TrainSettings, UserError
from tfnoise.data.images import ResizeRule
from tfnoise.models import precision
from tfnoise.models.classifier import Blueprint
from tfnoise.models.layers import training_pass
from tfnoise.models.runs import read_weights
from tfnoise.reporting.conditions import condition_of
from tfnoise.runtime.backend import tf
from tfnoise.storage.files import read_json, write_json
from tfnoise.studies.results import Run, measurements
from tfnoise.train import COMMAND
from tfnoise.training import optimizers, recipes, warm_up
from tfnoise.training.devices import choose_devices
from tfnoise.training.recipes import make_plan, recipe_for
from tfnoise.training.resuming import trainer_for
from tfnoise.training.step import work_of
from tfnoise.training.trainer import Trainer

HEADS = ["Category", "Crypt_Gs2"]
STANDALONE = """
import json, sys
sys.modules["tfnoise"] = None
import numpy as np, tensorflow as tf
images, answers = tf.constant(np.load("images.npy")), []
for folder in sys.argv[1:]:
    model = tf.saved_model.load(folder)
    with tf.GradientTape() as tape:
        tape.watch(images)
        scores = model.serve(images)
        first = scores[:, 0]
    moved = np.abs(tape.gradient(first, images)).sum(axis=(1, 2, 3))
    classes = [name.decode() for name in model.classes.numpy()]
    answers.append([scores.dtype.name, np.argmax(scores, 1).tolist(), float(moved.min()), classes])
print(json.dumps(answers))
"""
# Ends the process, as a kill would, just before the COUNTth file or folder called NAME gets its final name.
DIE = """
import os, pathlib
replace, seen = pathlib.Path.replace, []
def dying(self, target):
    seen.extend([target] if pathlib.Path(target).name.startswith(os.environ["NAME"]) else [])
    return os._exit(9) if len(seen) == int(os.environ["COUNT"]) else replace(self, target)
pathlib.Path.replace = dying
"""


def train(source, **settings):
    return api.train(TrainSettings(**TINY | settings, source=source))


@pytest.mark.parametrize("target", HEADS)
def test_a_short_run_learns_and_is_whole(finished_runs, target):
    metrics = finished_runs[target]
    run = Path(metrics["run_dir"])
    assert metrics["test_accuracy"] > 0.85 and metrics["test_images"] == 21
    assert metrics["test_accuracy"] * 21 == pytest.approx(round(metrics["test_accuracy"] * 21))
    assert {"train_seconds", "images_per_second", "precision", "robust", "resumed_from_step"} <= metrics.keys()
    assert json.loads((run / "metrics.json").read_text()) == {"format_version": 1, **metrics}
    events = EventAccumulator(str(run / "events")).Reload()
    curves = {
        "loss/train",
        "accuracy/train",
        "accuracy/test",
        "learning_rate",
        "images_per_second",
        "wrong_labels/memorised",
    }
    pictures = {"confusion_matrix", "noise_matrix"} | ({"tensors_beside_targets"} if target != "Category" else set())
    assert (
        curves <= events.PluginTagToContent("scalars").keys() and pictures == events.PluginTagToContent("images").keys()
    )
    assert events.PluginTagToContent("hparams")


def test_the_saved_model_stands_alone(finished_runs, split_folder):
    test = api.open_dataset(api.DataSettings(source=split_folder)).test
    np.save("images.npy", test.pixels() / np.float32(255))
    folders = [f"{metrics['run_dir']}/saved_model" for metrics in finished_runs.values()]
    answers = json.loads(
        subprocess.run([sys.executable, "-c", STANDALONE, *folders], capture_output=True, check=True).stdout
    )
    for (dtype, predicted, least_gradient, classes), metrics in zip(answers, finished_runs.values(), strict=True):
        assert (dtype, classes) == ("float32", ["cat", "dog", "fox"]) and least_gradient > 0
        assert np.mean(predicted == test.labels) == metrics["test_accuracy"]


def test_its_own_flag_file_finds_a_run_finished(finished_runs, capsys):
    metrics = finished_runs["Crypt_Gs2"]
    COMMAND.main([f"--flagfile={metrics['run_dir']}/flags.txt"])
    output = capsys.readouterr()
    assert "already finished" in output.err and metrics["run_dir"] in output.out and "Try next" in output.out


def test_a_run_folder_refuses_other_flags_and_other_images(finished_runs, folder):
    flagfile = f"--flagfile={finished_runs['Category']['run_dir']}/flags.txt"
    with pytest.raises(SystemExit, match=r"--seed was 0, now 1.*--epochs was 20\.0, now 3"):
        COMMAND.main([flagfile, "--epochs=3", "--seed=1"])
    with pytest.raises(SystemExit, match="images differ"):
        COMMAND.main([flagfile, f"--source={folder}", "--dataset="])
    (folder / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match="would be lost"):
        train(folder, run_dir=folder)


def test_a_run_killed_at_any_stage_resumes_to_the_unbroken_weights(split_folder, monkeypatch):
    monkeypatch.setattr(warm_up, "_MOST_STEPS", 5)
    prelude = f"{DIE}\nfrom tfnoise.training import warm_up\nwarm_up._MOST_STEPS = 5"
    settings = TINY | {"source": split_folder, "target": "Crypt_Gs2", "precision": "", "checkpoint_seconds": 0}
    unbroken = api.train(TrainSettings(**settings, run_dir="unbroken"))
    command = ["train", *flags(**settings, run_dir="broken"), "--json"]
    for name, count in (("step-", 4), ("saved_model", 1)):
        process = start(*command, prelude=prelude, NAME=name, COUNT=str(count))
        errors = process.communicate()[1]
        assert process.returncode == 9 and not Path("broken/metrics.json").exists(), errors
    assert "Resuming from step 3." in errors
    newest = max(Path("broken/checkpoints").glob("step-*"))
    newest.write_bytes(newest.read_bytes()[:1000])
    resumed = api.train(TrainSettings(**settings, run_dir="broken"))
    assert (resumed["resumed_from_step"], resumed["test_accuracy"]) == (
        unbroken["steps"] - 1,
        unbroken["test_accuracy"],
    )
    assert_same_weights("unbroken", "broken")


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(split_folder):
    with pytest.raises(UserError, match=r"diverged.*--learning_rate"):
        train(split_folder, recipe="cifar", learning_rate=1e9, epochs=9, checkpoint_seconds=0, run_dir="run")
    weights, _ = read_weights(max(Path("run/checkpoints").glob("step-*")))
    assert all(np.isfinite(value).all() for value in weights.values()) and not Path("run/metrics.json").exists()


@pytest.mark.parametrize(("precision", "xla"), [("float16", True), ("bfloat16", True), ("bfloat16", False)])
def test_gpu_settings_forced_on_learn_labels_from_0_to_255(split_folder, monkeypatch, pretend_gpu, precision, xla):
    if xla:
        pretend_gpu()
    monkeypatch.setattr(warm_up, "_MOST_STEPS", 40)
    metrics = train(split_folder, precision=precision, xla=xla, target="Crypt_Gs1", epochs=7, micro_batch=8)
    assert (metrics["precision"], metrics["xla"]) == (precision, xla) and metrics["test_accuracy"] > 0.8


@pytest.mark.parametrize("classes", [11, 100, 1000])
def test_among_many_classes_the_warm_up_teaches_a_linear_map_of_one_strength(classes):
    random = np.random.default_rng(classes)
    latents = random.normal(size=(classes, 64))
    inputs, shares = warm_up._hints(random, latents, 200)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert np.array_equal(shares.argmax(axis=1), (inputs @ latents.T).argmax(axis=1))
    traces = (shares - 1 / classes) @ random.normal(size=(classes, 4096))
    assert traces.std() == pytest.approx(0.3, rel=0.05)
    np.testing.assert_allclose(inputs @ np.linalg.lstsq(inputs, traces)[0], traces, atol=1e-9)


def test_many_tensor_labels_are_learnt_through_a_fixed_decoder(many_classes, monkeypatch):
    monkeypatch.setattr(warm_up, "_MOST_STEPS", 60)
    assert api.train(many_classes, **TINY | {"epochs": 6}, target="Crypt_Gs2", run_dir="new")["test_accuracy"] > 0.6
    state, _ = read_weights(max(Path("new/checkpoints").glob("step-*")))
    assert "optimizer.head.output.weight.mean" in state and not any("optimizer.head.deconv" in name for name in state)
    about = read_json(shutil.copytree("new", Path("old")) / "run.json")
    del about["identity"]["revisions"]
    write_json(Path("old/run.json"), about)
    rows = measurements({Path(run): Run() for run in ("old", "new")})
    assert {dict(condition_of(row))["target"] for row in rows} == {"Crypt_Gs2", "Crypt_Gs2 of release 0.3"}


def test_a_run_that_began_with_a_trained_decoder_keeps_it_and_its_length(many_classes, monkeypatch):
    settings = TrainSettings(source=many_classes, target="Crypt_Gs2")
    begin = functools.partial(trainer_for, settings, functools.partial(Trainer.of, devices=choose_devices()))
    monkeypatch.setitem(vars(recipes.FAST), "least_steps", 0)
    today = begin().plan
    with monkeypatch.context() as then:
        then.setattr("tfnoise.training.recipes.recipe_revision", lambda *_: 1)
        with stopped(Trainer, "build"):
            api.train(settings)
    old = begin().plan
    assert (old.epochs, today.epochs) == (5, 9)
    assert old.recipe.rule("head.deconv2.weight", 4) == optimizers.Muon(0.03) and not old.recipe.has_linear_decoder


def test_the_time_left_allows_for_the_larger_images_to_come():
    shrinking = plan(recipe="accurate", steps=100)
    usual, tiny = ResizeRule(32, 32), ResizeRule(16, 16)
    assert work_of(range(100), shrinking, usual) == pytest.approx(50 * (24 / 32) ** 2 + 50)
    assert work_of(range(10, 100), shrinking, usual) == pytest.approx(40 * (24 / 32) ** 2 + 50)
    assert work_of(range(60, 100), shrinking, usual) == 40
    assert work_of(range(10, 100), shrinking, tiny) == work_of(range(10, 100), plan(steps=100), usual) == 90


def test_float16_skips_a_step_that_overflows_and_halves_the_scale(split_folder, monkeypatch, capsys):
    monkeypatch.setattr("tfnoise.training.loss_scaling._FIRST_SCALE", 2.0**40)
    train(split_folder, precision="float16", epochs=0.5, run_dir="run")
    state, _ = read_weights(max(Path("run/checkpoints").glob("step-*")))
    assert state["optimizer.loss_scale"] == 2.0**37 and not state["head.output.bias"].any()
    assert "3 of 3 steps were skipped" in capsys.readouterr().err


def test_fewer_photos_than_a_batch_in_two_classes(tmp_path, capsys):
    source = write_classes(tmp_path / "photos", ["a", "b"], 5, (300, 260), extension="jpg")
    metrics = api.train(TrainSettings(source=source, epochs=12))
    assert metrics["train_images"] + metrics["test_images"] == 10 and metrics["test_accuracy"] == 1
    assert "transfer" in capsys.readouterr().err and Path(metrics["run_dir"]).parent == tmp_path / "runs"
    shutil.rmtree(tmp_path / "data")
    assert (
        api.predict(api.PredictSettings(model_dir=metrics["run_dir"], paths=(source / "b",)))["predictions"][0]["class"]
        == "b"
    )


def test_statistics_after_a_short_run_are_those_of_the_final_weights(finished_runs, split_folder):
    classifier = api.load_model(api.ModelSettings(model_dir=finished_runs["Category"]["run_dir"])).classifier
    images = api.open_dataset(api.DataSettings(source=split_folder)).train.pixels() / np.float32(255)
    with training_pass(classifier, tf.zeros([2], tf.int64)):
        in_training = classifier(images, training=True).numpy()
    assert np.linalg.norm(classifier(images) - in_training) < 0.25 * np.linalg.norm(in_training)
    assert weights_of(finished_runs["Category"]["run_dir"])["score_scale"] != 1


def plan(images=50_000, side=32, replicas=1, **settings):
    given = TrainSettings(**settings)
    blueprint = Blueprint(given.model, CLASSES, ResizeRule(side, side))
    return make_plan(given, recipe_for(blueprint.network, given.recipe), blueprint, images, replicas)


def test_the_papers_recipes():
    cifar = plan(model="vgg19")
    assert (cifar.recipe.name, cifar.batch_size, cifar.passes, cifar.steps) == ("cifar", 128, 1, 117_188)
    assert [cifar.rate(int(epoch * 50_000 / 128)) for epoch in (149, 151, 224, 226)] == pytest.approx(
        [0.1, 0.01, 0.01, 0.001]
    )
    imagenet = plan(1_281_167, 224, model="resnet50")
    assert (imagenet.epochs, imagenet.batch_size, imagenet.passes) == (90, 512, 16)
    assert [imagenet.rate(epoch * 2503) for epoch in (29, 30, 59, 60)] == pytest.approx([0.2, 0.02, 0.02, 0.002])
    assert plan(1_281_167, 224, 8, model="vgg19_imagenet", batch_size=256).peak_rate == 0.01


@pytest.mark.parametrize("images", [2, 7, 100, 9000])
def test_fast_has_a_floor_on_its_steps_unless_epochs_are_given(images):
    assert plan(images).steps >= 300 and plan(images).batch_size <= images
    assert plan(images, epochs=1).steps < 300


def test_a_batch_must_divide_among_devices():
    with pytest.raises(UserError, match="multiple of the 3 devices"):
        plan(replicas=3, batch_size=128)
    assert plan(replicas=3, model="vgg19").batch_size == 129


def test_precision_follows_the_hardware(monkeypatch):
    assert [precision.gpu_precision(one) for one in ([(9, 0)], [(8, 6), (7, 5)], [(6, 1)], [None])] == [
        "bfloat16",
        "float16",
        "float32",
        "float32",
    ]
    monkeypatch.setattr(precision, "HAS_BFLOAT16", False)
    assert precision.cpu_precision() == "float32"


def test_sgd_adds_the_decay_to_the_gradient_before_momentum():
    weight, velocity = tf.Variable([2.0]), tf.Variable([0.0])
    for _ in range(2):
        optimizers.SGD(momentum=0.9, decay=0.5).apply(weight, tf.constant([1.0]), [velocity], 0.1, 1.0)
    assert weight.numpy() == pytest.approx(1.8 - 0.1 * (0.9 * 2 + 1 + 0.5 * 1.8))


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (4, 30)])
def test_muon_takes_the_newton_schulz_step_and_keeps_the_norm(shape):
    random, rule = np.random.default_rng(0), optimizers.Muon()
    before, gradient = random.normal(size=(2, *shape)).astype(np.float32)
    weight = tf.Variable(before)
    rule.apply(weight, tf.constant(gradient), [tf.Variable(tf.zeros(shape))], 0.1, 1.0)
    left, values, right = np.linalg.svd(gradient.reshape(-1, shape[-1]) / np.linalg.norm(gradient), full_matrices=False)
    for _ in range(rule.iterations):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    moved = before - 0.1 * np.linalg.norm(before) / len(values) ** 0.5 * (left * values @ right).reshape(shape)
    np.testing.assert_allclose(weight, moved * np.linalg.norm(before) / np.linalg.norm(moved), atol=1e-4)


def test_accurate_exports_the_wider_mirrored_model_that_it_scored(tmp_path):
    source = write_classes(tmp_path / "large", size=(28, 28))
    metrics = api.train(TrainSettings(source=source, recipe="accurate", steps=6, precision="float32", run_dir="run"))
    assert metrics["test_time_flips"] and metrics["steps"] == 6
    assert weights_of("run")["block3.conv2.weight"].shape == (3, 3, 256, 256)
    test, served = api.open_dataset(api.DataSettings(source=source)).test, tf.saved_model.load("run/saved_model")
    images = test.pixels() / np.float32(255)
    np.testing.assert_allclose(served.serve(images), served.serve(images[:, :, ::-1]), rtol=1e-4, atol=1e-4)
    assert np.mean(served.serve(images).numpy().argmax(axis=1) == test.labels) == metrics["test_accuracy"]
