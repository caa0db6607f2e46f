from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from tfnoise import api
from tfnoise.api import SimilaritySettings, UserError
from tfnoise.probes.similarity.streams import Comparison, Pair
from tfnoise.runtime.backend import keras
from tfnoise.settings.choices import METRICS


def pwcca(x, y):
    bases = [np.linalg.qr(one)[0] for one in (x, y)]
    left, correlations, _ = np.linalg.svd(bases[0].T @ bases[1], full_matrices=False)
    weights = np.abs((bases[0] @ left).T @ x).sum(axis=1)
    return weights @ correlations / weights.sum()


def svcca(x, y):
    def principal(values):
        left, singular, _ = np.linalg.svd(values, full_matrices=False)
        return left[:, : np.searchsorted(np.cumsum(singular**2) / np.sum(singular**2), 0.99) + 1]

    return np.linalg.svd(principal(x).T @ principal(y), compute_uv=False).mean()


def cka(x, y):
    one, other = x @ x.T, y @ y.T
    return np.sum(one * other) / np.linalg.norm(one) / np.linalg.norm(other)


def defined(metric, x, y):
    x, y = (np.reshape(one, (-1, one.shape[-1])).astype(np.float64) for one in (x, y))
    return 1 - {"pwcca": pwcca, "svcca": svcca, "cka": cka}[metric](x - x.mean(axis=0), y - y.mean(axis=0))


def streamed(metric, x, y, size=130):
    batches = [[{"a": x[at : at + size]}, {"a": y[at : at + size]}] for at in range(0, len(x), size)]
    (found,) = Comparison([Pair("a", 1, "a")], batches[0], len(x), metric).distances(batches).values()
    return found


def related(seed, widths=(12, 9), shape=(1200,)):
    random = np.random.default_rng(seed)
    shared = random.normal(size=(*shape, 5))
    return [
        np.maximum(shared @ random.normal(size=(5, width)) + random.normal(size=(*shape, width)), 0)
        * random.uniform(0.1, 3, width)
        for width in widths
    ]


@pytest.mark.parametrize("metric", METRICS)
@given(st.integers(0, 1000), st.integers(1, 20), st.integers(1, 20))
def test_metrics_equal_their_definitions(metric, seed, one, other):
    x, y = related(seed, (one, other))
    assert streamed(metric, x + 1e4, y)[0] == pytest.approx(defined(metric, x, y), abs=1e-6)


@pytest.mark.parametrize("metric", METRICS)
@given(st.integers(0, 1000))
def test_invariances(metric, seed):
    (x, y), random = related(seed), np.random.default_rng(seed)
    mix, rows, expected = random.normal(size=(9, 9)), random.permutation(len(x)), streamed(metric, x, y)[0]
    change = mix if metric == "pwcca" else np.linalg.qr(mix)[0]
    assert streamed(metric, 1e-6 * x[rows, ::-1], 7 * y[rows] @ change + 3)[0] == pytest.approx(expected, abs=1e-6)
    assert streamed(metric, x, x)[0] == pytest.approx(0, abs=1e-6)
    assert metric == "pwcca" or streamed(metric, y, x)[0] == pytest.approx(expected, abs=1e-6)


def test_positions_are_samples_unless_the_maps_differ():
    x, y = related(0, shape=(300, 4, 4))
    assert streamed("pwcca", x, y)[0] == pytest.approx(defined("pwcca", x, y), abs=1e-6)
    pooled = defined("pwcca", x.mean(axis=(1, 2)), y[:, :2].mean(axis=(1, 2)))
    assert streamed("pwcca", x, y[:, :2])[0] == pytest.approx(pooled, abs=1e-6)


def test_dead_and_duplicate_neurons_add_nothing():
    x, y = (one.astype(np.float32) for one in related(1))
    dead = np.full((len(x), 2), [0, 0.1], np.float32)
    found = streamed("pwcca", np.hstack([dead, x, x]), np.hstack([y, dead, 3 * y[:, :2]]))[0]
    assert found == pytest.approx(defined("pwcca", x, y), abs=1e-6)
    assert streamed("pwcca", x, dead) == (None, None)


def test_files_of_sorted_rows_get_the_chance_level_of_unrelated_features():
    random = np.random.default_rng(0)
    x = random.normal(size=(360, 205)) + np.repeat(random.normal(size=(4, 205)), 90, axis=0)
    for name, values in (("x", x), ("same", 2 * x), ("other", random.normal(size=x.shape))):
        np.save(name, values)
    same, other = api.cca(SimilaritySettings(reference="x.npy", model_dir="same.npy,other.npy"))["layers"]
    assert same["distance"] < 1e-6
    assert [same["chance"], other["chance"], other["distance"]] == pytest.approx([0.31] * 3, abs=0.02)
    with pytest.raises(UserError, match="at least 207"):
        api.cca(SimilaritySettings(reference="x.npy", model_dir="other.npy", limit=200))
    np.save("short", x[1:])
    with pytest.raises(UserError, match="same four or more"):
        api.cca(SimilaritySettings(reference="x.npy", model_dir="short.npy"))


def test_runs_with_different_heads(finished_runs):
    one, other = (finished_runs[target]["run_dir"] for target in ("Category", "Crypt_Gs2"))
    Path("pets.csv").write_text("child,parent\ncat,pet\ndog,pet\nfox,wild\n")
    given = {"reference": one, "model_dir": f"{other},{one}", "out_dir": "out"}
    result = api.cca(SimilaritySettings(**given, hierarchy="pets.csv"))
    rows = {(row["model"], row["layer"]): row for row in result["layers"]}
    assert [layer for model, layer in rows if model == other] == ["stem", "block1", "block2", "block3", "softmax"]
    assert all(row["distance"] < 1e-5 for row in rows.values() if row["model"] == one)
    assert rows[other, "softmax"]["distance"] < min(rows[other, "softmax"][key] for key in ("chance", "random"))

    models = [api.load_model(api.ModelSettings(model_dir=run)) for run in (one, other)]
    dataset = api.open_dataset(api.DataSettings(dataset="tints", data_dir=Path(one).parent / "data"))
    blocks = [model.activations(dataset.train.pixels() / np.float32(255))["block1"].numpy() for model in models]
    assert rows[other, "block1"]["distance"] == pytest.approx(defined("pwcca", *blocks), abs=1e-4)
    rows_apart = pdist(models[0].classifier.head.dense.kernel.numpy().T, "cosine")
    geometry = {row["model"]: row["spearman"] for row in result["geometry"]}
    assert geometry.keys() == {one, other} and geometry[one] == pytest.approx(spearmanr([1, 2, 2], rows_apart)[0])
    assert {"similarity.png", "geometry-0.png", "events", "cca.json"} <= {path.name for path in Path("out").iterdir()}
    with pytest.raises(UserError, match=r"Did you mean block1.*stem, block1, block2"):
        api.cca(SimilaritySettings(**given, layers="blok1"))


def test_a_users_keras_layers(finished_runs):
    for name in ("a.keras", "b.keras"):
        inner = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Conv2D(4, 3)])
        layers = [inner, keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(3, "softmax")]
        keras.Sequential([keras.Input((16, 16, 3)), *layers]).save(name)
    run = finished_runs["Category"]["run_dir"]
    given = {"reference": "a.keras", "input_range": "0,1", "out_dir": "out"}
    rows = api.cca(SimilaritySettings(**given, model_dir=f"b.keras,{run}"))["layers"]
    assert [row["model"] for row in rows] == ["b.keras"] * 4 + [run]
    layer = rows[0]["layer"].partition(":")[0]
    (row,) = api.cca(SimilaritySettings(**given, model_dir=run, layers=f"{layer}:block1"))["layers"]
    assert row["distance"] < row["chance"]


@pytest.mark.realdata
def test_resnet50s_classes_follow_wordnet(real_data):
    (row,) = api.cca(SimilaritySettings(reference=str(real_data / "resnet50.tv_in1k")))["geometry"]
    assert row["spearman"] == pytest.approx(0.280, abs=5e-4)
