import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import CLASSES, stopped, weights_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from tfnoise import api
from tfnoise.api import AttackSettings, UserError
from tfnoise.data.images import ResizeRule
from tfnoise.models.model import Model
from tfnoise.probes.attacks import evaluation
from tfnoise.probes.attacks.climbing import Climber, _review_steps
from tfnoise.probes.attacks.generator import generator
from tfnoise.probes.attacks.goals import NO_AIM, AttackBatch
from tfnoise.probes.attacks.methods import Attacker
from tfnoise.reporting.intervals import wilson
from tfnoise.runtime.backend import keras, tf
from tfnoise.settings.choices import NORMS
from tfnoise.storage.journal import Journal

SIDE = 8
ORDERS = {"linf": np.inf, "l2": 2}


def sizes(changes, norm):
    return np.linalg.norm(changes.reshape(len(changes), -1), ORDERS[norm], axis=1)


def linear(classes, scale=1.0, through=lambda images: images):
    """A linear model, its kernel, and images that it gets right and that are far from 0 and 1."""
    random = np.random.default_rng(classes)
    kernel = random.normal(size=(SIDE * SIDE * 3, classes)).astype(np.float32)
    images = random.uniform(0.3, 0.7, (60, SIDE, SIDE, 3)).astype(np.float32)

    def scores(batch):
        return scale * (tf.reshape(through(batch) - 0.5, [-1, len(kernel)]) @ kernel)

    clean = scores(images).numpy()
    model = Model(scores, tuple(map(str, range(classes))), ResizeRule(SIDE, SIDE))
    return model, kernel, AttackBatch(images, clean.argmax(axis=1), np.full(len(images), NO_AIM)), clean


def distances_to_boundary(kernel, attacked, norm):
    """The closed form: a margin over the dual norm of the difference of two columns."""
    scores = (attacked.images.reshape(-1, len(kernel)) - 0.5) @ kernel
    margins = scores.max(axis=1, keepdims=True) - scores
    lengths = np.linalg.norm(kernel.T[attacked.labels][:, None] - kernel.T, 1 if norm == "linf" else 2, axis=2)
    return np.where(lengths > 0, margins / np.maximum(lengths, 1e-9), np.inf).min(axis=1)


def run(model, attacked, scores, epsilon, **settings):
    attacker = Attacker(model, AttackSettings(model_dir="unused", **settings))
    found = attacker(attacked, scores, epsilon)
    assert sizes(found.images.astype(np.float64) - attacked.images, attacker.settings.norm).max() <= epsilon
    assert found.images.min() >= 0 and found.images.max() <= 1
    return found, attacker


@pytest.mark.parametrize(
    ("attack", "classes", "scale"),
    [("auto", 10, 1), ("auto", 3, 1e-6), ("auto", 2, 1e6), ("fgsm", 2, 1), ("bim", 2, 1), ("apgd", 2, 1)],
)
@pytest.mark.parametrize("norm", ORDERS)
def test_a_linear_model_breaks_exactly_where_the_closed_form_says(attack, classes, scale, norm):
    model, kernel, attacked, scores = linear(classes, scale)
    needed = distances_to_boundary(kernel, attacked, norm)
    epsilon = float(np.median(needed))
    found, attacker = run(model, attacked, scores, epsilon, attack=attack, norm=norm)
    is_clear = np.abs(needed / epsilon - 1) > 0.005
    np.testing.assert_array_equal(found.is_broken[is_clear], (needed < epsilon)[is_clear])
    np.testing.assert_array_equal(found.is_broken, model.scores(found.images).numpy().argmax(axis=1) != attacked.labels)
    assert not attacker.signs


def test_fgsm_and_bim_follow_their_definitions():
    model, _, attacked, scores = linear(5, through=lambda images: tf.sin(6 * images))
    for attack, steps in (("fgsm", 1), ("bim", 5)):
        images = tf.constant(attacked.images)
        for _ in range(steps):
            with tf.GradientTape() as tape:
                tape.watch(images)
                loss = keras.losses.sparse_categorical_crossentropy(attacked.labels, model.scores(images), True)
            images += 0.05 / steps * tf.sign(tape.gradient(loss, images))
        found, _ = run(model, attacked, scores, 0.05, attack=attack)
        assert np.mean(np.abs(found.images - images) < 1e-6) > 0.999


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("targeted", [False, True])
def test_every_attack_and_loss_works_with_few_classes(classes, targeted):
    model, _, attacked, scores = linear(classes)
    if targeted:
        attacked = attacked._replace(aims=(attacked.labels + 1) % classes)
    for options in (
        {"attack": "pgd", "loss": "dlr"},
        {"attack": "apgd", "loss": "ce", "norm": "l2"},
        {"attack": "square", "steps": 400},
        {"attack": "square", "steps": 400, "norm": "l2"},
    ):
        found, _ = run(model, attacked, scores, 1.5 if "norm" in options else 0.1, targeted=targeted, **options)
        predicted = model.scores(found.images).numpy().argmax(axis=1)
        assert np.mean(predicted == attacked.aims if targeted else predicted != attacked.labels) > 0.9, options


def test_auto_says_when_gradients_mislead_and_breaks_the_model_anyway():
    def reversed_gradient(images):
        return tf.stop_gradient(2 * images) - images

    model, kernel, attacked, scores = linear(3, through=reversed_gradient)
    epsilon = 1.5 * distances_to_boundary(kernel, attacked, "linf").max()
    found, attacker = run(model, attacked, scores, float(epsilon))
    assert found.is_broken.all() and attacker.breaks["square"] and attacker.signs


def test_apgd_reviews_its_step_when_the_paper_does():
    assert list(_review_steps(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@given(st.sampled_from(list(ORDERS)), st.floats(0, 0.9), st.integers(0, 1000))
def test_projection_stays_inside_in_exact_arithmetic(norm, epsilon, seed):
    origins, images = np.random.default_rng(seed).uniform(-0.2, 1.2, (2, 4, SIDE, SIDE, 3)).astype(np.float32)
    origins = origins.clip(0, 1)
    inside = NORMS[norm].project(tf.constant(images), tf.constant(origins), tf.constant(epsilon, tf.float32)).numpy()
    assert sizes(inside.astype(np.float64) - origins, norm).max() <= epsilon and 0 <= inside.min() <= inside.max() <= 1


@given(st.integers(1, 5000), st.floats(0, 1))
def test_intervals_are_scipys(count, share):
    hits = round(share * count)
    assert wilson(hits, count) == pytest.approx(tuple(binomtest(hits, count).proportion_ci(method="wilson")), abs=1e-9)


@pytest.mark.parametrize("target", ["Category", "Crypt_Gs2"])
def test_a_run_is_attacked_and_judged_by_its_export(finished_runs, target):
    metrics, epsilons = finished_runs[target], (0, 4 / 255, 0.4)
    before = weights_of(metrics["run_dir"])
    settings = {"model_dir": metrics["run_dir"], "out_dir": "out", "limit": 8}
    result = api.attack(AttackSettings(**settings, epsilon="0.4,0,4/255", save=True))
    accuracies = [row["accuracy"] for row in result["results"]]
    assert [row["epsilon"] for row in result["results"]] == list(epsilons)
    assert result["clean_accuracy"] == accuracies[0] >= accuracies[1] >= accuracies[2] == 0

    dataset = api.open_dataset(api.DataSettings(dataset="tints", data_dir=Path(metrics["run_dir"]).parent / "data"))
    examples, served = dataset.test.sample(8, 0), tf.saved_model.load(f"{metrics['run_dir']}/saved_model")
    assert Path("out/adversarial.csv").read_text().split()[1] == f"0,{examples.ids[0]}"
    for epsilon, accuracy in zip(epsilons, accuracies, strict=True):
        images = np.load(f"out/adversarial-{epsilon:.6g}.npy")
        assert np.abs(images.astype(np.float64) - examples.pixels() / np.float32(255)).max() <= epsilon
        assert np.mean(served.serve(images).numpy().argmax(axis=1) == examples.labels) == accuracy
    assert json.loads(Path("out/attack.json").read_text())["results"][1]["accuracy"] == accuracies[1]
    assert {"accuracy.png", "examples.png", "events"} <= {path.name for path in Path("out").iterdir()}

    (own,) = api.attack(AttackSettings(**settings, attack="bim", loss="own", targeted=True, epsilon="0.4"))["results"]
    assert own["fooling_rate"] >= own["target_rate"] > 0.3
    assert all(np.array_equal(value, before[name]) for name, value in weights_of(metrics["run_dir"]).items())


def users_model(gain, *first):
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dropout(0.9), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((16, 16, 3)), *first, *layers])
    model.layers[-1].set_weights([gain * np.eye(3), np.zeros(3)])
    return model


@pytest.mark.parametrize("form", ["model.keras", "exported"])
@pytest.mark.parametrize("gain", [0.2, 100])
def test_a_softmax_on_pixels_to_255_is_never_robust(split_folder, form, gain):
    model = users_model(gain)
    model.save(form) if form.endswith(".keras") else model.export(form, verbose=False)
    given = {"model_dir": form, "source": split_folder, "classes": "cat,dog,fox", "epsilon": "0.4", "limit": 9}
    with pytest.raises(UserError, match="--input_range"):
        api.attack(AttackSettings(**given))
    with pytest.raises(UserError, match="offers only scores"):
        api.attack(AttackSettings(**given, input_range="0,255", attack="pgd", loss="own"))
    result = api.attack(AttackSettings(**given, input_range="0,255"))
    assert (result["clean_accuracy"], result["results"][0]["accuracy"]) == (1, 0)
    assert bool(result["warnings"]) == (result["results"][0]["unresolved"] > 0) == (gain == 100)


@tf.custom_gradient
def nan_gradient(images):
    return images, lambda upstream: upstream * np.nan


@pytest.mark.parametrize("through", [tf.round, nan_gradient])
def test_zero_and_nan_gradients_leave_finite_images_and_are_noticed(through):
    model, _, attacked, scores = linear(4, through=through)
    found, _ = run(model, attacked, scores, 0.01, attack="pgd", norm="l2")
    assert np.isfinite(found.images).all() and not found.is_informed.any()


def test_the_generator_has_the_papers_size_and_fits_any_image():
    network = generator(np.random.default_rng(0))
    assert sum(int(np.prod(weight.shape)) for weight in network.trainable_weights) == 7_841_411
    assert [network(tf.zeros([1, side, side, 3])).shape[1] for side in (28, 30)] == [28, 32]


def test_a_universal_perturbation_beats_noise_and_moves_to_another_model(finished_runs):
    common = {"attack": "gap", "epsilon": "0.04", "out_dir": "out"}
    trained = api.attack(AttackSettings(model_dir=finished_runs["Category"]["run_dir"], steps=30, **common))
    (row,) = trained["results"]
    assert row["fooling_rate"] > 2 * row["random_fooling_rate"]
    assert np.abs(np.load(trained["perturbation"])).max() == pytest.approx(0.04)
    common["perturbation"] = trained["perturbation"]
    again = api.attack(AttackSettings(model_dir=finished_runs["Category"]["run_dir"], **common))
    assert again["results"][0]["fooling_rate"] == row["fooling_rate"]
    np.save("out/perturbation.npy", np.ones((32, 32, 3)))
    with pytest.raises(UserError, match="the model takes images of"):
        api.attack(AttackSettings(model_dir=finished_runs["Crypt_Gs2"]["run_dir"], **common))


def test_one_nan_in_the_gradient_never_passes_for_robustness(split_folder, monkeypatch):
    def scores(images):
        """One pixel decides, and its gradient is NaN. The others have a gradient, but too little say."""
        margin = nan_gradient(images[:, 0, 0, 0]) + 1e-6 * tf.reduce_sum(images, [1, 2, 3]) - 0.45
        return tf.stack([margin, 0 * margin, 0 * margin - 1], axis=1)

    monkeypatch.setattr(evaluation, "load_model", lambda _: Model(scores, CLASSES, ResizeRule(16, 16)))
    result = api.attack(AttackSettings(model_dir="any", source=split_folder, attack="pgd", loss="dlr", epsilon="0.6"))
    assert result["clean_accuracy"] > 0.5 and result["results"][0]["accuracy"] == 0
    assert result["loss"] == result["results"][0]["loss"] == "margin"  # three classes are too few for the ratio


@pytest.mark.parametrize("attack", ["pgd", "gap"])
def test_a_stopped_attack_carries_on_to_the_same_result(split_folder, monkeypatch, attack):
    model = linear(3, through=lambda images: images[:, ::2, ::2])[0]
    monkeypatch.setattr(evaluation, "load_model", lambda _: Model(model.scores, CLASSES, ResizeRule(16, 16)))
    monkeypatch.setattr("tfnoise.models.scoring._PIXELS_PER_BATCH", 1)
    monkeypatch.setattr("tfnoise.models.scoring._LEAST_BATCH", 2)
    monkeypatch.setattr("tfnoise.probes.attacks.generator._WIDTH", 4)
    monkeypatch.setattr("tfnoise.probes.attacks.generator._BLOCKS", 0)
    monkeypatch.setattr("tfnoise.storage.journal._SECONDS_BETWEEN_STATES", 0)
    epsilon, owner, name = ("0.01", Journal, "save") if attack == "gap" else ("0.001,0.002", Climber, "_climb_batch")
    given = {"model_dir": "any", "source": split_folder, "attack": attack, "steps": 5, "epsilon": epsilon, "save": True}

    def counted(out_dir):
        with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as calls:
            (*_, row) = api.attack(AttackSettings(**given, out_dir=out_dir))["results"]
        return (
            calls.call_count,
            row | {"seconds": 0},
            [path.read_bytes() for path in sorted(Path(out_dir).glob("*.npy"))],
        )

    whole = counted("whole")
    with stopped(owner, name, after=4):
        api.attack(AttackSettings(**given, out_dir="stopped"))
    assert counted("stopped") == (whole[0] - 4, *whole[1:]) and not list(Path("stopped").glob(".progress*"))
