import csv
import dataclasses
import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import picture, save, stopped, write_classes
from hypothesis import given, settings
from hypothesis import strategies as st

from tfnoise import api
from tfnoise.api import AuditSettings, LabelSettings, UserError
from tfnoise.checks.confidence import softmax
from tfnoise.checks.estimation import estimate_noise
from tfnoise.checks.ridge import fit_ridge
from tfnoise.labels.noise import cluster_matrix, corrupt
from tfnoise.probes.audit import auditing, judges
from tfnoise.runtime.backend import tf
from tfnoise.training.methods.robust import label_weights
from tfnoise.training.step import Stepper

NAMES = ("<b>", "=1+1", "José's")
CLUSTERS = np.arange(20).reshape(4, 5).tolist()


def judged(count, seed, classes=20):
    """Scores of a calibrated judge that is right about 70% of the time and confuses a cluster's classes most."""
    random = np.random.default_rng(seed)
    centres = random.integers(classes, size=count)
    scores = random.normal(size=(count, classes)) + 2 * (np.arange(classes) // 5 == centres[:, None] // 5)
    scores[np.arange(count), centres] += random.uniform(0, 8, count)
    return scores, (softmax(scores).cumsum(axis=1) < random.random((count, 1))).sum(axis=1)


def noisy(truth, clusters, rate):
    return corrupt(np.arange(len(truth)).astype(str), truth, cluster_matrix(clusters, rate), 0)


@settings(max_examples=6)
@given(st.sampled_from([0.1, 0.2, 0.3]), st.booleans(), st.integers(0, 100))
def test_the_rate_and_its_careless_share_are_recovered(rate, guesses, seed):
    scores, truth = judged(5000, seed)
    labels = noisy(truth, [range(20)] if guesses else CLUSTERS, rate)
    estimate = estimate_noise(scores / 3, labels, len(labels))
    assert estimate.rate == pytest.approx(rate, abs=0.05)
    assert estimate.careless_share > 2 / 3 if guesses else estimate.careless_share < 1 / 3
    assert np.mean((labels != truth)[estimate.is_flagged]) > 0.7
    assert np.mean((estimate.suggested == truth)[estimate.is_flagged]) > 0.5
    np.testing.assert_allclose(estimate.matrix.sum(axis=1), 1, atol=1e-5)


def test_a_hard_image_is_not_a_wrong_label_and_clean_test_labels_stay_unflagged():
    scores, truth = judged(6000, 0)
    assert np.mean(scores.argmax(axis=1) != truth) > 0.25
    assert estimate_noise(scores, truth, 6000).is_flagged.mean() < 0.01
    labels = np.concatenate([noisy(truth[:4000], [range(20)], 0.4), truth[4000:]])
    estimate = estimate_noise(scores, labels, 4000)
    assert estimate.rate == pytest.approx(0.4, abs=0.04) and estimate.is_flagged[4000:].mean() < 0.01


@settings(max_examples=12)
@given(st.sampled_from([2, 10]), st.sampled_from([0, 0.1, 0.3]), st.integers(0, 100))
def test_a_judge_that_is_equally_sure_of_every_image_finds_every_wrong_label(classes, rate, seed):
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=1000)
    labels = noisy(truth, [range(classes)], rate)
    features = random.normal(size=(1000, 100)) + 30 * np.eye(100)[truth]
    estimate = estimate_noise(fit_ridge(features, labels, classes).left_out, labels, 1000)
    assert np.array_equal(estimate.suggested, truth)


def test_the_judges_consensus_reveals_mistakes_that_fall_on_hard_images():
    random = np.random.default_rng(0)
    truth = random.integers(10, size=4000)
    evidence = random.normal(size=(4000, 10)) + 3.5 * np.eye(10)[truth]
    opinions = [evidence + 0.3 * random.normal(size=evidence.shape) for _ in range(3)]
    labels = (evidence + random.gumbel(size=evidence.shape)).argmax(axis=1)  # someone who looks, but hastily
    consensus = consensus_of(opinions)
    verdicts = [one.argmax(axis=1) for one in opinions]
    assert consensus.agreement == pytest.approx(np.mean([verdicts[one] == verdicts[one - 1] for one in range(3)]))
    alone, together = (estimate_noise(opinions[0], labels, 4000, one).rate for one in (None, consensus))
    assert alone < together == pytest.approx(np.mean(labels != truth), abs=0.05)


def test_mistakes_that_weak_judges_share_are_not_taken_for_noise():
    random = np.random.default_rng(0)
    truth = random.integers(20, size=5000)
    likeness = 2 * (np.arange(20) // 5 == truth[:, None] // 5)
    evidence = random.normal(size=(5000, 20)) + likeness + 1.7 * np.eye(20)[truth]
    opinions = [evidence + 0.5 * random.normal(size=evidence.shape) for _ in range(3)]
    consensus = consensus_of(opinions)
    assert consensus.agreement > np.mean(opinions[0].argmax(axis=1) == truth) + 0.05
    estimate = estimate_noise(opinions[0], noisy(truth, [range(20)], 0.2), 5000, consensus)
    assert estimate.rate == pytest.approx(0.2, abs=0.05)


def test_the_matrix_has_true_classes_as_rows():
    scores, truth = judged(6000, 1, classes=5)
    labels = np.where((truth == 1) & (np.arange(6000) % 5 < 2), 3, truth)
    matrix = estimate_noise(scores, labels, 6000).matrix
    assert matrix[1, 3] > 0.25 and matrix[3, 1] < 0.05


def test_annotators_who_guess_are_ranked_worst(tmp_path, monkeypatch):
    write_classes(tmp_path / "many", [f"c{index:02}" for index in range(20)], each=100, size=(8, 8))
    dataset = api.open_dataset(api.DataSettings(source="many", test_fraction=0))
    train, owners = dataset.train, np.arange(2000) % 8
    labels = np.where(owners < 2, noisy(train.labels, [range(20)], 0.3), noisy(train.labels, CLUSTERS, 0.3))
    rows = (
        f"{image},{dataset.classes[label]},p{owner}"
        for image, label, owner in zip(train.ids, labels, owners, strict=True)
    )
    Path("crowd.csv").write_text("\n".join(["id,label,annotator", *rows]))
    api.make_labels(LabelSettings(dataset=dataset.name, import_csv="crowd.csv"))
    scores = np.random.default_rng(0).normal(size=(2000, 20)) + 4 * np.eye(20)[train.labels]
    scores += 3 * (np.arange(20) // 5 == train.labels[:, None] // 5)
    monkeypatch.setattr(auditing, "opinions", lambda *_: (scores, "a stand-in", None))
    ranked = api.audit(AuditSettings(dataset=dataset.name, labels="crowd"))["annotators"]
    assert {row["annotator"] for row in ranked[:2]} == {"p0", "p1"}
    assert ranked[1]["careless_rate_interval"][0] > ranked[2]["careless_rate_interval"][1]
    assert [row["noise_rate"] for row in ranked] == pytest.approx([0.3] * 8, abs=0.1)


@pytest.fixture
def misfiled(tmp_path):
    """Odd names, a class of one image, and four images in the wrong folder, of which one is a test image."""
    write_classes(tmp_path / "mine" / "train", NAMES, each=30, seed=7)
    write_classes(tmp_path / "mine" / "test", NAMES, each=6, seed=8)
    save(picture(0), tmp_path / "mine" / "train" / "lone" / "0.png")
    wrong = {f"train/{NAMES[0]}/a.png": 1, f"train/{NAMES[1]}/b.png": 2, f"train/{NAMES[2]}/c.png": 0}
    wrong[f"test/{NAMES[0]}/d.png"] = 2
    for number, (image, tint) in enumerate(wrong.items()):
        save(picture([9, number], tint=tint), tmp_path / "mine" / image)
    return {image: NAMES[tint] for image, tint in wrong.items()}


def issues_of(result):
    rows = csv.DictReader(Path(result["issues"]).read_text("utf-8").splitlines())
    return [{name: cell.removeprefix("'") for name, cell in row.items()} for row in rows]


@pytest.fixture
def other_run(finished_runs):
    return finished_runs["Category"]["run_dir"]


def test_the_review_loop(misfiled, other_run, tmp_path):
    before = {path: path.read_bytes() for path in Path("mine").rglob("*.png")}
    result = api.audit(AuditSettings(source="mine", model_dir=other_run))
    rows = issues_of(result)
    assert list(rows[0]) == ["id", "given", "suggested", "score", "flagged", "decision"] and len(rows) == len(before)
    assert {row["id"]: row["suggested"] for row in rows[:4] if row["flagged"] == "1"} == misfiled
    assert [float(row["score"]) for row in rows] == sorted((float(row["score"]) for row in rows), reverse=True)
    assert result["unjudged_classes"] == ["lone"] and result["flagged"] <= 6
    text, page = Path(result["issues"]).read_text("utf-8"), Path(result["report"]).read_text("utf-8")
    assert ",=1+1" not in text and "<b>" not in page and "&lt;b&gt;" in page
    assert json.loads(re.search(r"const data = (.*);", page)[1])["suspects"][0]["id"] == rows[0]["id"]

    lines = text.splitlines()
    lines[1:5] = [lines[1] + "drop", *(line + line.split(",")[2] for line in lines[2:5])]
    Path(result["issues"]).write_text("\n".join(lines), "utf-8")
    fixed = api.make_labels(LabelSettings(source="mine", import_csv=result["issues"]))
    changed, kept = (sum(row["id"].startswith("train/") for row in some) for some in (rows[1:4], rows[1:]))
    assert fixed["dropped"] == 1 and fixed["realised_rate"] == pytest.approx(changed / kept)
    with pytest.raises(UserError, match="has been edited"):
        api.audit(AuditSettings(source="mine", model_dir=other_run, out_dir=Path(result["issues"]).parent))
    again = issues_of(api.audit(AuditSettings(source="mine", model_dir=other_run, labels=fixed["labels"])))
    assert (again[-1]["id"], again[-1]["given"]) == (rows[0]["id"], "drop")
    assert not {row["id"] for row in again if row["flagged"] == "1"} & set(misfiled)
    assert before == {path: path.read_bytes() for path in Path("mine").rglob("*.png")}


def test_a_model_that_trained_on_the_images_is_not_the_judge(other_run, split_folder, monkeypatch, capsys):
    shutil.copytree(split_folder, "copy")
    Path("copy/train/cat/0.png").rename("copy/train/dog/moved.png")
    monkeypatch.setattr(judges, "_RECIPE", dataclasses.replace(judges._RECIPE, least_steps=25))
    with (
        mock.patch("huggingface_hub.hf_hub_download", side_effect=OSError("no route")),
        mock.patch("huggingface_hub.try_to_load_from_cache", return_value=None),
    ):
        result = api.audit(AuditSettings(source="copy", model_dir=other_run))
    assert "memorised" in capsys.readouterr().err and "small networks" in result["judge"]
    first = issues_of(result)[0]
    assert (first["id"], first["suggested"], first["flagged"]) == ("train/dog/moved.png", "cat", "1")
    assert result["careless_share"] is None


def test_robust_weights_are_plain_on_clean_labels_and_fall_on_wrong_ones():
    scores, truth = judged(256, 0, classes=5)
    logits, predicted = tf.constant(scores, tf.float32), scores.argmax(axis=1)
    np.testing.assert_allclose(label_weights(logits, predicted, 1.0), 1, atol=1e-5)
    labels = noisy(truth, [range(5)], 0.4)
    np.testing.assert_allclose(label_weights(logits, labels, 0.0), 1, atol=1e-5)
    chances = softmax(scores)
    ratios = chances[np.arange(256), labels] / chances.max(axis=1)
    np.testing.assert_allclose(label_weights(logits, labels, 1.0), ratios / ratios.mean(), rtol=1e-3)


def test_robust_training_memorises_fewer_wrong_labels():
    common = {"noise": "uniform", "noise_rate": 0.4, "train_fraction": 0.04, "image_size": 14, "steps": 400}
    plain, robust = (api.train(api.TrainSettings(**common, robust=one)) for one in (False, True))
    assert robust["robust"] and not plain["robust"]
    assert robust["memorised"] < plain["memorised"] - 0.05 and robust["test_accuracy"] > plain["test_accuracy"]


def test_a_stopped_audit_carries_on_to_the_same_result(folder, monkeypatch):
    monkeypatch.setattr(judges, "_RECIPE", dataclasses.replace(judges._RECIPE, epochs=4, least_steps=0))
    monkeypatch.setattr("tfnoise.storage.journal._SECONDS_BETWEEN_STATES", 0)
    given = {"source": folder, "model_dir": "none"}
    whole = api.audit(AuditSettings(**given, out_dir="whole"))
    with stopped(Stepper, "__call__", after=6):
        api.audit(AuditSettings(**given, out_dir="stopped"))
    with mock.patch.object(Stepper, "__call__", autospec=True, side_effect=Stepper.__call__) as steps:
        assert issues_of(api.audit(AuditSettings(**given, out_dir="stopped"))) == issues_of(whole)
    assert steps.call_count == 3 * 4 - 6
