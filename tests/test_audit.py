import csv
import dataclasses
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import picture, save, stopped, write_classes
from opinions import CLUSTERS, judged, noisy, write_dinov2
from PIL import Image

from tfnoise import api
from tfnoise.api import AuditSettings, LabelSettings, UserError
from tfnoise.checks.confidence import softmax
from tfnoise.labels.hierarchies import imagenet_names
from tfnoise.models.features import Features
from tfnoise.probes.audit import auditing, judges, networks
from tfnoise.runtime.backend import tf
from tfnoise.training.methods.robust import label_weights
from tfnoise.training.step import Stepper

NAMES = ("<b>", "=1+1", "José's")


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
    monkeypatch.setattr(judges, "fold_scores", lambda *_: [(slice(None), scores)])
    monkeypatch.setattr("tfnoise.checks.copies._GRIDS", ())  # aligning 2,000 pictures would take most of the time
    ranked = api.audit(AuditSettings(dataset=dataset.name, labels="crowd", model_dir="none"))["annotators"]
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
    assert list(rows[0]) == "id given suggested score flagged decision outlier poor_quality copy_group".split()
    assert len(rows) == len(before)
    assert {row["id"]: row["suggested"] for row in rows[:4] if row["flagged"] == "1"} == misfiled
    assert [float(row["score"]) for row in rows] == sorted((float(row["score"]) for row in rows), reverse=True)
    assert result["unjudged_classes"] == ["lone"] and result["flagged"] <= 6
    text, page = Path(result["issues"]).read_text("utf-8"), Path(result["report"]).read_text("utf-8")
    assert ",=1+1" not in text and "<b>" not in page

    lines = text.splitlines()
    for number, cells in enumerate((line.split(",") for line in lines[1:5]), start=1):
        lines[number] = ",".join([*cells[:5], "drop" if number == 1 else cells[2], *cells[6:]])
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


def test_a_classifier_object_judges_as_its_run_does(misfiled, other_run):
    by_run, by_object = (api.audit("mine", model_dir=one) for one in (other_run, api.load_model(other_run).keras))
    assert by_object["estimated_noise_rate"] == by_run["estimated_noise_rate"]
    assert {row["id"] for row in issues_of(by_object)[:4]} == set(misfiled)


def test_a_model_that_trained_on_the_images_is_not_the_judge(other_run, split_folder, monkeypatch, capsys):
    shutil.copytree(split_folder, "copy")
    Path("copy/train/cat/0.png").rename("copy/train/dog/moved.png")
    monkeypatch.setattr(networks, "_RECIPE", dataclasses.replace(networks._RECIPE, least_steps=25))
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
    common = {"noise": "uniform", "noise_rate": 0.4, "train_fraction": 0.04, "image_size": 8}
    plain, robust = api.train(**common, steps=240), api.train(**common, steps=240, robust=True)
    assert robust["robust"] and not plain["robust"] and robust["steps"] == plain["steps"]
    assert robust["memorised"] < plain["memorised"] - 0.05 and robust["test_accuracy"] > plain["test_accuracy"]


def test_a_stopped_audit_carries_on_to_the_same_result(folder, monkeypatch):
    monkeypatch.setattr(networks, "_RECIPE", dataclasses.replace(networks._RECIPE, epochs=4, least_steps=0))
    monkeypatch.setattr("tfnoise.storage.journal._SECONDS_BETWEEN_STATES", 0)
    given = {"source": folder, "model_dir": "none"}
    whole = api.audit(AuditSettings(**given, out_dir="whole"))
    with stopped(Stepper, "__call__", after=6):
        api.audit(AuditSettings(**given, out_dir="stopped"))
    with mock.patch.object(Stepper, "__call__", autospec=True, side_effect=Stepper.__call__) as steps:
        assert issues_of(api.audit(AuditSettings(**given, out_dir="stopped"))) == issues_of(whole)
    assert steps.call_count == 3 * 4 - 6


@pytest.fixture
def default_weights(monkeypatch):
    monkeypatch.setattr(judges, "DINOV2_WEIGHTS", str(write_dinov2(Path("dinov2"))))
    monkeypatch.setattr("tfnoise.models.adapting._SIDES_UP_TO", ((np.inf, 28),))


def test_a_second_audit_and_a_transfer_compute_only_new_features(misfiled, default_weights, monkeypatch):
    counts, compute = [], Features._computed
    monkeypatch.setattr(
        Features, "_computed", lambda self, new, *rest: counts.append(len(new)) or compute(self, new, *rest)
    )
    first = api.audit(source="mine")
    assert {row["id"]: row["suggested"] for row in issues_of(first) if row["flagged"] == "1"} == misfiled
    save(picture(77, tint=0), Path("mine/train", NAMES[0], "new.png"))
    Path("mine/train", NAMES[1], "0.png").rename(Path("mine/train", NAMES[1], "renamed.png"))
    save(
        Image.open(Path("mine/train", NAMES[2], "0.png")).transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        Path("mine/test", NAMES[2], "twin.png"),
    )
    second = api.audit(source="mine")
    groups = {row["id"]: row["copy_group"] for row in issues_of(second)}
    assert groups[f"test/{NAMES[2]}/twin.png"] == groups[f"train/{NAMES[2]}/0.png"] == "1"
    assert second["copy_groups_across_splits"] == first["copy_groups_across_splits"] + 1
    api.transfer(source="mine", model_dir="dinov2", steps=2, learning_rate=1e-4)
    assert counts == [first["images"], 2]

    monkeypatch.setattr(judges, "judge", None)
    assert auditing.current_findings(AuditSettings(source="mine")).result == second


def test_networks_are_added_where_the_features_are_poor(default_weights, monkeypatch):
    write_classes(Path("mine"), each=170, size=(8, 8))
    random = np.random.default_rng(0)
    monkeypatch.setattr(Features, "of_last_block", lambda _, examples: random.normal(size=(len(examples), 8)))
    monkeypatch.setattr(networks, "_RECIPE", dataclasses.replace(networks._RECIPE, epochs=2, least_steps=0))
    result = api.audit(source="mine", noise="uniform", noise_rate=0.2, test_fraction=0)
    assert "features" in result["judge"] and "small networks" in result["judge"]
    wrong = np.mean([not row["id"].startswith(row["given"]) for row in issues_of(result)])
    assert result["estimated_noise_rate"] == pytest.approx(wrong, abs=0.03)
    assert result["noise_rate_interval"][0] < wrong < result["noise_rate_interval"][1]


def test_imagenet_weights_do_not_judge_imagenets_classes():
    model, settings = mock.Mock(run=None, classes=tuple(imagenet_names())), AuditSettings()
    assert "memorised" in judges._why_biased(model, mock.Mock(classes=["n01443537", "n01629819", "mine"]), settings)
    assert judges._why_biased(model, mock.Mock(classes=["goldfish", "salamander"]), settings) is None
