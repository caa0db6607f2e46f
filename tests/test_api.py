"""The API as a notebook uses it."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, TINY, picture

from tfnoise import api
from tfnoise.api import TrainSettings, UserError
from tfnoise.runtime.backend import keras
from tfnoise.settings.base import setting
from tfnoise.settings.identity import run_identity

UNTOUCHED = """
import gc, logging, os, sys, warnings
def state():
    return list(warnings.filters), gc.isenabled(), logging.root.level, list(logging.root.handlers), list(sys.path)
before, environment = state(), dict(os.environ)
from tfnoise import api
api.TrainSettings(epochs=1), api.Method
assert state() == before and not {"tensorflow", "keras", "PIL"} & sys.modules.keys()
assert all(name.startswith(("TF_", "NO_GCE")) for name, _ in os.environ.items() - environment.items())
"""


def test_importing_it_loads_no_tensorflow_and_changes_nothing():
    subprocess.run([sys.executable, "-c", UNTOUCHED], check=True)


def test_arrays_keywords_and_results_go_straight_in():
    labels = np.arange(60) % 3
    images = np.stack([picture(number, tint=label) for number, label in enumerate(labels)])
    run = api.train(
        source=(images / 255, np.array(CLASSES)[labels]), epochs=np.int64(6), batch_size=16.0, precision="float32"
    )
    assert run["test_accuracy"] > 0.8 and api.train(
        (images / 255, list(np.array(CLASSES)[labels])), **TINY | {"epochs": 6}
    ) == run | {"resumed_from_step": run["steps"]}
    split = api.open_dataset(((images[:50], labels[:50]), (images[50:], labels[50:])))
    np.testing.assert_array_equal(split.test.pixels(), images[50:])
    attacked = api.attack(run, attack="fgsm", epsilon=[0.01, 0.02])
    assert [row["epsilon"] for row in attacked["results"]] == [0.01, 0.02]
    swapped = api.make_labels(dataset=split.name, noise="matrix", matrix=np.eye(3)[[1, 0, 2]])
    assert swapped["realised_rate"] == np.mean(labels[:50] < 2)
    features = np.random.default_rng(0).normal(size=(50, 4))
    assert api.cca(features, model_dir=[features * 2])["layers"][0]["distance"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("target", ["Category", "Crypt_Gs2"])
def test_a_run_is_a_keras_model(finished_runs, split_folder, target, capsys):
    loaded, test = api.load_model(Path(finished_runs[target]["run_dir"])), api.open_dataset(split_folder).test
    model, pixels = loaded.keras, test.pixels()
    scores = loaded.scores(pixels / 255)
    assert isinstance(model, keras.Model) and isinstance(model.backbone, keras.Model)
    assert np.mean(np.argmax(scores, axis=1) == test.labels) == finished_runs[target]["test_accuracy"]
    model.summary()
    assert f"{model.count_params():,}" in capsys.readouterr().out
    model.save("model.keras")
    for found in (
        loaded.scores(pixels),
        model.predict(pixels / 255, verbose=0),
        api.load_model("model.keras").scores(pixels),
    ):
        np.testing.assert_allclose(found, scores, atol=1e-3)
    for score in (loaded.scores, model.predict):
        with pytest.raises(UserError, match="from 0 to 1, or uint8"):
            score(pixels.astype(np.float32))

    before = {name: weight.numpy() for name, weight in model.named_weights().items()}
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(pixels, test.labels, verbose=0)
    for name in ("block1.conv1.weight", "block1.bn1.running_mean"):
        assert not np.array_equal(model.named_weights()[name], before[name])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.train(epoch=1), "Did you mean epochs"),
        (lambda: api.train(epochs="two"), "--epochs must be of type float"),
        (lambda: api.train(steps=1.5), "--steps must be of type int"),
        (lambda: api.train("a", source="b"), "given twice"),
        (lambda: api.train(source=np.zeros((4, 8, 8))), r"\(images, labels\)"),
        (lambda: api.train(source=(np.zeros((4, 8, 8)), [0, 1])), "4 images and 2 labels"),
        (lambda: api.train(method=3), "--method must be of type str"),
        (lambda: api.train(method="absent.py"), "absent.py:NAME"),
        (lambda: api.train(robust=True, method=print), "only one of them"),
        (lambda: api.load_model("absent"), "does not exist"),
        (lambda: api.make_labels(noise="matrix", matrix="absent.csv"), "absent.csv"),
    ],
)
def test_mistakes_raise_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_a_new_setting_renames_no_run_while_it_is_at_its_default():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(TrainSettings):
        warmth: float = setting(1.0, "A flag of a later release.")

    old, new, used = (run_identity(one, vars(one)) for one in (TrainSettings(), Later(), Later(warmth=2)))
    assert old == new != used and TrainSettings(method="robust") == TrainSettings(robust=True)
