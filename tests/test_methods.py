"""The methods for noisy labels: their papers' formulas, their rounds, and their state."""

import json
import math
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.stats
from helpers import TINY, TWO_DEVICES, assert_same_weights, cells, stopped, weights_of

from tfnoise import api
from tfnoise.checks.relabelling import relabel
from tfnoise.data.selection import select
from tfnoise.models.heads import OneHotHead, TensorHead
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.storage.files import read_json
from tfnoise.training import perturbing
from tfnoise.training.methods import baselines, choosing, robust
from tfnoise.training.methods.forward import Forward, anchor_matrix
from tfnoise.training.methods.method import Trained
from tfnoise.training.run_folder import RunFolder
from tfnoise.training.step import Stepper

CHANCES, LABELS = np.array([[0.7, 0.2, 0.1], [0.25, 0.25, 0.5]]), [0, 1]
MATRIX = np.array([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0, 0, 1]])
NET = """
import keras
def net(shape):
    layers = [keras.layers.Conv2D(8, 4, 4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    return keras.Sequential([keras.Input(shape), *layers])
"""
STATEFUL = ("elr", "coteaching", "forward", "robust", "mixup")


def batch(chances=CHANCES, labels=LABELS, progress=1.0, state=None, **more):
    logits = tf.math.log(tf.constant(chances, tf.float32)) + 3
    plain = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return api.Batch(tf.constant(labels), tf.one_hot(labels, 3), logits, plain, None, progress, state, None, **more)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (baselines.GeneralisedCrossEntropy(0.7), [(1 - 0.7**0.7) / 0.7, (1 - 0.25**0.7) / 0.7]),
        (baselines.GeneralisedCrossEntropy(1), [0.3, 0.75]),
        (
            baselines.SquaredError(),
            48 * scipy.special.huber(1, (np.log(CHANCES) + 3) / 48**0.5 - np.eye(3)[LABELS]).mean(axis=1),
        ),
        (
            baselines.SymmetricCrossEntropy(0.1, 2),
            [-0.1 * math.log(0.7) + 2 * (4 * 0.2 + 4 * 0.1), -0.1 * math.log(0.25) + 2 * (4 * 0.25 + 4 * 0.5)],
        ),
        (Forward("true", MATRIX), [-math.log(0.7 * 0.8 + 0.2 * 0.1), -math.log(0.25 * 0.2 + 0.25 * 0.6)]),
    ],
)
def test_a_loss_is_its_papers_formula_with_a_finite_gradient(method, expected):
    seen = batch()
    with tf.GradientTape() as tape:
        tape.watch(seen.logits)
        losses = method.loss(seen)
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    assert np.isfinite(tape.gradient(losses, seen.logits)).all()


def test_early_learning_has_its_papers_loss_and_gradient():
    before = np.array([[0.1, 0.3, 0], [0, 0, 0]], np.float32)
    seen, target = batch(state={"target": before}), np.array([[0.28, 0.27, 0.03], [0.075, 0.075, 0.15]])
    with tf.GradientTape() as tape:
        tape.watch(seen.logits)
        losses, state = baselines.EarlyLearning(3, 0.7).loss(seen)
    np.testing.assert_allclose(state["target"], target, rtol=1e-5)
    np.testing.assert_allclose(losses, -np.log([0.7, 0.25]) + 3 * np.log([1 - 0.253, 1 - 0.1125]), rtol=1e-4)
    overlap = np.sum(CHANCES * target, axis=1, keepdims=True)
    correction = CHANCES / (1 - overlap) * (overlap - target)  # the paper's Lemma 2
    np.testing.assert_allclose(
        tape.gradient(losses, seen.logits), CHANCES - np.eye(3)[LABELS] + 3 * correction, atol=1e-5
    )


@pytest.mark.parametrize(("progress", "kept"), [(0.0, [0, 1, 2, 3]), (0.05, [0, 2, 3]), (0.1, [0, 3]), (0.9, [0, 3])])
def test_co_teaching_averages_over_what_the_peer_finds_easiest(progress, kept):
    seen = batch(np.tile(CHANCES, (2, 1)), [0, 1, 2, 0], progress, peer_loss=tf.constant([1.0, 5, 1, 0]))
    losses = baselines.CoTeaching(0.5, 0.1).loss(seen).numpy()
    assert np.flatnonzero(losses).tolist() == kept
    assert losses.mean() == pytest.approx(seen.plain_loss.numpy()[kept].mean())


@pytest.mark.parametrize("alpha", [0.2, 4])
def test_mixup_blends_images_and_labels_by_one_share_from_its_beta_distribution(alpha):
    blended, mix = perturbing.perturbed(
        baselines.Mixup(alpha), tf.constant([[10.0], [20], [40]]), tf.constant([1, 2], tf.int64)
    )
    np.testing.assert_allclose(blended, mix(tf.eye(3)) @ np.float32([[10], [20], [40]]), rtol=1e-5)
    assert np.count_nonzero(mix(tf.eye(3))) == 6
    draw = tf.function(lambda seed: perturbing.beta_draw(alpha, seed), autograph=False)
    assert (
        scipy.stats.kstest([draw(tf.constant([0, step])) for step in range(400)], "beta", (alpha, alpha)).pvalue > 0.01
    )


def test_either_head_takes_blended_labels():
    random, shares = np.random.default_rng(0), tf.constant([[0.25, 0.75, 0]])
    head, logits = OneHotHead(random, 4, 3), tf.constant([[1.0, 2, 0]])
    each = [float(head.loss(logits, tf.constant([label]), 0.2)[0]) for label in (0, 1)]
    assert float(head.loss(logits, shares, 0.2)[0]) == pytest.approx(0.25 * each[0] + 0.75 * each[1])
    codebook = random.normal(size=(3, 16, 16, 1)).astype(np.float32)
    between = 0.25 * codebook[:1] + 0.75 * codebook[1:2]
    assert float(TensorHead(random, 4, codebook).loss(between + 0.5, shares)[0]) == pytest.approx(0.125)


def test_cutout_greys_one_rectangle_of_each_image():
    strong = robust.Relabelled(None, None, None, is_strong=True)
    images = perturbing.perturbed(strong, tf.zeros([20, 16, 32, 3], tf.uint8), tf.constant([0, 0], tf.int64))[0].numpy()
    places = [np.argwhere(image) for image in images]
    assert {(len(one), *np.ptp(one, axis=0) + 1) for one in places} == {(6 * 12 * 3, 6, 12, 3)}
    assert len({tuple(one[0]) for one in places}) > 10


def test_anchors_recover_the_transition_matrix():
    truth = np.random.default_rng(0).dirichlet([0.02] * 3, 6000)
    np.testing.assert_allclose(anchor_matrix(truth @ MATRIX), MATRIX, atol=0.01)
    np.testing.assert_allclose(anchor_matrix(truth[:300] @ MATRIX), MATRIX, atol=0.01)


def judged(gap, rate, classes=10):
    """True classes, labels with uniform noise, the exact log odds of normal evidence, and Bayes' rule on both."""
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=20_000)
    labels = (truth + (random.random(len(truth)) < rate) * random.integers(1, classes, len(truth))) % classes
    logits = np.float32(gap * random.normal(gap * np.eye(classes)[truth]))
    exact = scipy.special.softmax(logits, axis=1) * np.where(np.eye(classes)[labels], 1 - rate, rate / (classes - 1))
    return truth, labels, logits, exact / exact.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("gap", "rate"), [(2, 0.1), (2, 0.6), (3, 0.4), (3, 0)])
def test_relabelling_is_nearly_as_often_right_as_bayes_rule_with_the_true_matrix(gap, rate):
    truth, labels, logits, exact = judged(gap, rate)
    found = relabel(logits / 2, labels)
    assert np.mean(found.beliefs.argmax(axis=1) == truth) > np.mean(exact.argmax(axis=1) == truth) - 0.02
    assert (found.least_rate < 0.05) == (rate == 0)


def test_relabelling_does_not_count_again_a_label_that_the_network_has_learnt():
    truth, labels, logits, _ = judged(3, 0.4)
    scores = logits + np.eye(10, dtype=np.float32)[labels]
    own, believed = (np.mean(one.argmax(axis=1) == truth) for one in (scores, relabel(scores, labels).beliefs))
    assert believed > own


@pytest.mark.parametrize(("learnt", "goes_on"), [(0, True), (3.7, False)])
def test_no_second_round_learns_labels_that_the_first_has_half_memorised(learnt, goes_on):
    _, labels, logits, _ = judged(3, 0.4)
    scores = logits + learnt * np.eye(10, dtype=np.float32)[labels]
    assert relabel(scores, labels).least_rate > 0.05
    trained = Trained(labels, np.arange(len(labels)), 10, 100, lambda: scores, None)
    assert (robust.Robust().lesson(trained) is not None) == goes_on


def test_defaults_follow_the_noise_and_the_true_matrix_is_counted(split_folder):
    def method(**flags):
        settings = api.TrainSettings(source=split_folder, **flags)
        return choosing.method_for(settings, selection := select(settings)), selection.train

    Path("matrix.csv").write_text("0,1,0\n0,1,0\n0,0,1\n")
    noise = {"noise": "matrix", "matrix": "matrix.csv"}
    assert method(method="coteaching", **noise)[0].forget_rate == pytest.approx(1 / 3, abs=1e-4)
    assert method(method="coteaching", forget_rate=0, **noise)[0].forget_rate == 0
    assert method(method="forward", forward_matrix="true", **noise)[0].matrix.tolist() == [
        [0, 1, 0],
        [0, 1, 0],
        [0, 0, 1],
    ]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"gce_q": 0.5}, "goes with --method=gce"),
        ({"method": "gce", "gce_q": 0}, "above 0"),
        ({"method": "ELR", "target": "Crypt_Gs2"}, "robust, coteaching or mixup"),
        ({"method": "forward", "forward_matrix": "true"}, "needs --noise or --labels"),
        ({"trace": True, "steps": 10**8}, "--trace is limited"),
    ],
)
def test_flags_that_cannot_work_are_refused(split_folder, flags, complaint):
    with pytest.raises(UserError, match=complaint):
        api.train(split_folder, **flags)


def test_a_study_gives_a_methods_flags_to_that_method_alone():
    found = cells("--method=plain,robust,gce", "--gce_q=0.5,0.7")
    assert [(cell.settings.chosen_method, cell.settings.gce_q) for cell in found] == [
        ("plain", None),
        ("robust", None),
        ("gce", 0.5),
        ("gce", 0.7),
    ]


@pytest.fixture
def noisy(split_folder, monkeypatch):
    """Flags under which `robust` takes a second round. Figures and the export would be most of so short a run."""
    Path("net.py").write_text(NET)
    monkeypatch.setattr(robust, "_LEAST_STEPS_FOR_STRONG", 1)
    monkeypatch.setattr(robust, "_LEAST_UPHELD", 0)
    monkeypatch.setattr(RunFolder, "export", lambda self: None)
    monkeypatch.setattr("tfnoise.training.run.Board", lambda *_: None)
    monkeypatch.setattr("tfnoise.storage.run_files.has_export", lambda *_, **__: True)
    flags = {"source": str(split_folder), "image_size": 8, "noise": "uniform", "noise_rate": 0.3, "steps": 6}
    return (
        TINY
        | flags
        | {"model": "net.py:net", "recipe": "cifar", "learning_rate": 0.03, "checkpoint_seconds": 0, "trace": True}
    )


@pytest.mark.parametrize("method", STATEFUL)
def test_a_stopped_run_resumes_bit_for_bit_in_any_round(noisy, method):
    whole = api.train(**noisy, method=method, run_dir="whole")
    assert whole["rounds"] == (2 if method in ("forward", "robust") else 1)
    for steps in (3, 3, 1) if whole["rounds"] > 1 else (3,):  # the second stop is between the rounds
        with stopped(Stepper, "__call__", after=steps):
            api.train(**noisy, method=method, run_dir="broken")
    resumed = api.train(**noisy, method=method, run_dir="broken")
    assert (resumed["resumed_from_step"], resumed["steps"]) == (7 if whole["rounds"] > 1 else 3, whole["steps"])
    assert_same_weights("whole", "broken")
    np.testing.assert_array_equal(*(np.load(f"{run}/trace.npz")["loss"] for run in ("whole", "broken")))
    assert not any("peer" in name for name in weights_of("whole"))


@pytest.mark.parametrize("method", ["robust", "forward", "coteaching", "mixup"])
def test_a_method_trains_inside_a_gpus_compiled_step(noisy, pretend_gpu, method):
    pretend_gpu()
    result = api.train(**noisy, method=method, run_dir="run")
    assert result["xla"] and result["rounds"] == (2 if method in ("forward", "robust") else 1)
    assert np.isfinite(np.load("run/trace.npz")["loss"][0]).sum() >= 64


def test_two_replicas_agree_with_one_device_that_accumulates(noisy):
    code = f"""{TWO_DEVICES}
import json, sys
from tfnoise import api
from tfnoise.training import run
from tfnoise.training.methods import robust
run.RunFolder.export = run.Board = lambda *_: None
robust._LEAST_STEPS_FOR_STRONG, robust._LEAST_UPHELD = 1, 0
for method in {STATEFUL}:
    assert api.train(**json.loads(sys.argv[1]), method=method, run_dir=f"two/{{method}}")["replicas"] == 2
"""
    with subprocess.Popen([sys.executable, "-c", code, json.dumps(noisy)], stderr=subprocess.PIPE) as two:
        for method in STATEFUL:
            api.train(**noisy, method=method, micro_batch=8, run_dir=f"one/{method}")
        errors = two.communicate()[1]
    assert two.returncode == 0, errors
    for method in STATEFUL:
        assert_same_weights(f"one/{method}", f"two/{method}", 1e-3)
        np.testing.assert_allclose(*(np.load(f"{run}/{method}/trace.npz")["loss"] for run in ("one", "two")), atol=1e-2)


def test_a_run_keeps_the_revision_and_the_defaults_that_it_began_with(noisy, monkeypatch):
    with monkeypatch.context() as then:
        then.setattr(robust, "Robust", lambda first=robust.Robust: first(revision=1))
        for method in ("robust", "gce"):
            with stopped(Stepper, "__call__", after=2):
                api.train(**noisy, method=method)
    monkeypatch.setitem(choosing._DEFAULTS, "gce_q", 0.1)
    old, gce = (api.train(**noisy, method=method) for method in ("robust", "gce"))
    assert (old["resumed_from_step"], old["rounds"], gce["resumed_from_step"]) == (2, 1, 2)
    assert read_json(Path(gce["run_dir"]) / "run.json")["flags"]["gce_q"] == 0.7
    with pytest.raises(UserError, match="--method was gce, now sce"):
        api.train(**noisy, method="sce", run_dir=gce["run_dir"])


class Probe(api.Method):
    """Keeps what the trace should hold."""

    def initial_state(self, examples, classes):
        return {"seen": np.zeros((examples, 2))}

    def loss(self, batch):
        predicted = tf.cast(tf.argmax(batch.logits, axis=1), tf.float32)
        return batch.plain_loss, {"seen": tf.stack([batch.plain_loss, predicted], axis=1)}


def test_the_trace_has_each_image_in_each_epoch_and_memorisation_has_a_control(noisy):
    from tfnoise.models.runs import read_weights

    flags = noisy | {"validation_fraction": 0.25}
    result, train = api.train(**flags, method=Probe, run_dir="run"), select(api.TrainSettings(**flags)).train
    trace = np.load("run/trace.npz")
    assert trace["id"].tolist() == train.ids.tolist() and (trace["label"] != trace["clean"]).any()
    assert np.isfinite(trace["loss"]).sum(axis=1).tolist() == [54, 6 * 16 - 54]
    assert (np.isnan(trace["loss"]) == (trace["predicted"] == -1)).all()
    both = np.stack([trace["loss"], trace["predicted"]], axis=-1)
    state = read_weights(max(Path("run/checkpoints").glob("step-*")))[0]["method.seen"][train.row]
    np.testing.assert_allclose(np.where(np.isnan(both[1, :, :1]), both[0], both[1]), state, rtol=1e-5)
    assert 0 <= result["memorised_held_out"] <= 1


def test_peoples_labels_are_memorised_too_and_every_round_works_in_transfer(noisy):
    data = {"source": noisy["source"]}
    api.make_labels(**data, noise="uniform", noise_rate=0.3, csv="crowd.csv")
    api.make_labels(**data, import_csv="crowd.csv")
    flags = data | {"model_dir": "net.py:net", "labels": "crowd", "learning_rate": 0.01}
    robustly, together = (api.transfer(**flags, method=method, steps=30) for method in ("robust", "coteaching"))
    assert (robustly["rounds"], robustly["test_accuracy"], robustly["memorised"]) == (2, 1, 0)
    assert robustly["calibration_error"] < 0.1  # fitted to the noisy labels, it would be near their rate
    assert together["rounds"] == 1 and together["test_accuracy"] > 0.5


def test_a_second_round_balances_the_classes_as_corrected_and_not_as_given(noisy):
    flags = {"source": noisy["source"], "model_dir": "net.py:net", "learning_rate": 0.01, "steps": 30, "robust": True}
    np.save("towards_cat.npy", [[1, 0, 0], [0.3, 0.7, 0], [0.3, 0, 0.7]])
    with mock.patch("tfnoise.training.trainer.Stepper", side_effect=Stepper) as made:
        api.transfer(**flags, noise="matrix", matrix="towards_cat.npy")
    given, corrected = (call.args[1].class_shares for call in made.call_args_list)
    assert given[0] > 0.45 and corrected == pytest.approx([1 / 3] * 3, abs=0.05)


def test_there_is_no_second_round_if_every_doubt_may_be_the_judges_own_mistake():
    labels = np.arange(100) % 2
    beliefs = np.where(np.eye(2)[labels], 0.9, 0.1)
    trained = Trained(labels, np.arange(100), 2, 10, None, lambda: np.zeros((100, 3)))
    for least, has_lesson in ((0.0, False), (0.04, True)):
        found = mock.Mock(classes=np.arange(2), beliefs=beliefs, noise_rate_interval=(least, 0.2))
        with mock.patch.object(robust, "find_issues", return_value=found):
            assert (robust.Robust().lesson(trained) is not None) == has_lesson


def test_squared_error_keeps_up_with_cross_entropy_on_many_classes(many_classes):
    plain, squared = (api.train(many_classes, **TINY | {"epochs": 6}, method=name) for name in ("plain", "squared"))
    assert squared["test_accuracy"] > 0.8 * plain["test_accuracy"] > 0.6
