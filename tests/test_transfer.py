import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_weights, weights_of, write_classes

from tfnoise import api
from tfnoise.api import TransferSettings, UserError
from tfnoise.checks import ridge
from tfnoise.models.features import Features
from tfnoise.models.scoring import Scorer
from tfnoise.transfer import COMMAND


@pytest.fixture
def given(finished_runs, tmp_path):
    source = write_classes(tmp_path / "new", ["red", "green"], each=20, size=(8, 8), seed=5)
    return {"model_dir": finished_runs["Crypt_Gs2"]["run_dir"], "source": source, "precision": "float32", "epochs": 6}


def backbone(run):
    return {name: value for name, value in weights_of(run).items() if not name.startswith(("head.", "score_scale"))}


def test_left_out_scores_are_those_of_fits_without_each_example(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([0.5]))
    random = np.random.default_rng(0)
    for width in (5, 50):
        labels = random.integers(3, size=20)
        features = random.normal(size=(20, width)) + np.eye(3, width)[labels] * 4
        found, penalty = ridge.fit_ridge(features, labels, 3), 0.5 * features.var(axis=0).sum()

        def fit(rows, features=features, labels=labels, penalty=penalty, width=width):
            x, y = features[rows], np.eye(3)[labels[rows]]
            centred = x - x.mean(axis=0)
            kernel = np.linalg.solve(centred.T @ centred + penalty * np.eye(width), centred.T @ y)
            return (features - x.mean(axis=0)) @ kernel + y.mean(axis=0)

        scale = found.left_out.sum(axis=1).mean()  # least squares onto one-hot labels gives rows that sum to 1
        np.testing.assert_allclose(
            found.left_out / scale, [fit(np.arange(20) != row)[row] for row in range(20)], atol=1e-8
        )
        np.testing.assert_allclose((features @ found.kernel + found.bias) / scale, fit(slice(None)), atol=1e-8)


@pytest.mark.parametrize("target", ["Category", "Noise2_G2"])
def test_features_leave_the_backbone_alone_and_see_each_image_once(given, target, monkeypatch):
    monkeypatch.setattr("tfnoise.training.warm_up._MOST_STEPS", 30)
    seen, call = [], Scorer.__call__
    monkeypatch.setattr(Scorer, "__call__", lambda self, batch: seen.append(batch) or call(self, batch))
    metrics = api.transfer(TransferSettings(**given | {"epochs": 30}, target=target))
    assert target != "Category" or sum(len(batch) for batch in seen if len(batch.shape) == 4) == 40
    before, after = backbone(given["model_dir"]), backbone(metrics["run_dir"])
    assert before.keys() == after.keys() and all(before[name].tobytes() == after[name].tobytes() for name in before)
    assert metrics["test_accuracy"] > 0.8
    exported = api.PredictSettings(model_dir=f"{metrics['run_dir']}/saved_model", source=given["source"])
    assert api.predict(exported)["accuracy"] == metrics["test_accuracy"]
    assert api.load_model(api.ModelSettings(model_dir=metrics["run_dir"])).seen == (16, 16)


@pytest.mark.parametrize("mode", ["full", "scratch"])
def test_the_rate_is_the_best_on_held_out_images_and_the_run_resumes(given, mode, finished_runs):
    metrics = api.transfer(TransferSettings(**given, mode=mode, run_dir="run", checkpoint_seconds=0))
    trials = json.loads(Path("run/trials.json").read_text())["trials"]
    assert len(trials) >= 3 and metrics["learning_rate"] == min(trials, key=lambda one: one["loss"])["learning_rate"]
    kernels = [backbone(run)["block3.conv1.weight"][..., 128:].ravel() for run in (given["model_dir"], "run")]
    assert not np.array_equal(*kernels) and (np.corrcoef(kernels)[0, 1] > 0.9) == (mode == "full")

    shutil.copytree("run", "again", ignore=shutil.ignore_patterns("metrics.json", "weights.*", "*.safetensors"))
    with pytest.raises(UserError, match="tfnoise transfer --flagfile"):
        api.load_model(api.ModelSettings(model_dir="again"))
    COMMAND.main(["--flagfile=again/flags.txt", "--run_dir=again"])
    assert_same_weights("run", "again")
    with pytest.raises(UserError, match="started from other weights"):
        other = {"model_dir": finished_runs["Category"]["run_dir"]}
        api.transfer(TransferSettings(**given | other, mode=mode, run_dir="run"))
    with pytest.raises(UserError, match="made by tfnoise transfer"):
        api.train(api.TrainSettings(source=given["source"], run_dir="run"))


def test_a_model_without_features_is_refused(given):
    with pytest.raises(UserError, match="offers only scores"):
        api.transfer(TransferSettings(**given | {"model_dir": f"{given['model_dir']}/saved_model"}))


@pytest.mark.parametrize("target", ["Category", "Noise2_G2"])
def test_a_rare_class_counts_as_much_as_a_common_one(given, target, monkeypatch):
    """Two Gaussian classes two deviations apart: the best balanced accuracy is 84%, and at 30 to 1 plain gives 62%."""
    write_classes(Path("rare/train"), ["common"], each=600, size=(8, 8))
    write_classes(Path("rare/train"), ["rare"], each=20, size=(8, 8), seed=1)
    write_classes(Path("rare/test"), ["common", "rare"], each=100, size=(8, 8), seed=2)
    values = np.random.default_rng(0).normal(size=820)

    def features(self, examples):
        return np.float32((values[examples.row] + 2 * examples.labels - 1)[:, None] * np.full(192, 0.1))

    monkeypatch.setattr(Features, "__call__", features)
    given |= {"source": "rare", "target": target, "epochs": 40 if target == "Category" else 15, "learning_rate": 0.01}
    assert api.transfer(**given)["balanced_accuracy"] > 0.78
    assert target != "Category" or api.transfer(**given, balanced=False)["balanced_accuracy"] < 0.7
