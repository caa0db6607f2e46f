import collections
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import picture, write_lines

from tfnoise import api
from tfnoise.api import UserError
from tfnoise.data.images import ResizeRule
from tfnoise.export import COMMAND
from tfnoise.exporting import model
from tfnoise.exporting.graph import freeze
from tfnoise.exporting.stock_keras import stock_model
from tfnoise.models import convolution
from tfnoise.models.backbones.custom import Custom
from tfnoise.models.backbones.vit import Shape
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.runtime.backend import keras, tf

layers = keras.layers
NAMES = ("<b>", "é", "=1+1")
WITHOUT_TFNOISE = """
import json, pathlib, sys, zipfile
sys.modules["tfnoise"] = None
import keras, numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter

def opened(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        about = session.get_modelmeta().custom_metadata_map["tfnoise.json"]
        return about, lambda images: session.run(["scores"], {"images": images})[0]
    about = zipfile.ZipFile(path).read("tfnoise.json")
    if path.suffix == ".keras":
        return about, keras.saving.load_model(path, safe_mode=True)
    run = Interpreter(str(path)).get_signature_runner()
    return about, lambda images: run(images=images)["scores"]

found, images = {}, np.load("images.npy")
for path in pathlib.Path("out").glob("[!.]*"):
    about, scores = opened(path)
    found[path.name] = json.loads(about), np.concatenate([scores(images[:1]), scores(images[1:])]).tolist()
pathlib.Path("found.json").write_text(json.dumps(found))
"""


def pictures(height=16, width=16):
    return np.stack([picture(seed, (width, height), seed) for seed in range(4)]) / np.float32(255)


def with_backbone(*steps, **options):
    custom = Custom(lambda shape: keras.Sequential([keras.Input(shape), *steps]), (8, 8, 3))
    return Classifier(Blueprint("own", NAMES, ResizeRule(16, 16), custom=custom, **options))


@pytest.fixture
def small():
    with_backbone(layers.Conv2D(4, 3, activation="relu")).save("small.keras")
    return "small.keras"


def test_each_runtime_gives_the_scores_without_tfnoise(finished_runs):
    """Both heads, a transformer, and a user's backbone behind antialiased shrinking."""
    shape = Shape("dinov2", 64, 2, 4, 3, pools_earlier=True)
    Classifier(Blueprint("vit", NAMES, ResizeRule(16, 16), network_size=8, transformer=shape)).save("vit.keras")
    with_backbone(layers.SeparableConv2D(4, 3, activation="silu"), layers.BatchNormalization()).save("own.keras")
    sources = {name: run["run_dir"] for name, run in finished_runs.items()} | {"vit": "vit.keras", "own": "own.keras"}
    np.save("images.npy", pictures())
    results = [
        api.export(model_dir=source, out=f"out/{name}{ending}")
        for name, source in sources.items()
        for ending in (".onnx", ".tflite", ".keras")
    ]
    results.append(api.export(model_dir=sources["Crypt_Gs2"], out="out/Crypt_Gs2.8", format="litert", int8=True))
    assert results[-1]["bytes"] < 0.3 * results[4]["bytes"]
    assert "Checked on 21 of the run's images" in COMMAND.describe(results[-1])
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_TFNOISE], check=True, capture_output=True)
    found = json.loads(Path("found.json").read_text())
    assert len(found) == len(results)
    for name, source in sources.items():
        ours = api.load_model(source)
        expected = ours.scores(pictures()).numpy()
        for file in (file for file in found if Path(file).stem == name):
            about, scores = found[file]
            assert (tuple(about["classes"]), ResizeRule(**about["resize"])) == (ours.classes, ours.rule)
            tolerance = (0.1 if file.endswith(".8") else 1e-3) * np.ptp(expected, axis=0).max()
            np.testing.assert_allclose(scores, expected, atol=tolerance, err_msg=file)


def test_the_graph_is_plain_and_the_same_on_every_processor(monkeypatch):
    classifier = Classifier(Blueprint("fast", NAMES, ResizeRule(16, 16)), np.eye(3, 4096).reshape(3, 64, 64, 1))
    graphs = []
    for is_narrow in (True, False):
        monkeypatch.setattr(convolution, "HAS_NARROW_VECTORS", is_narrow)
        graphs.append(collections.Counter(node.op for node in freeze(classifier).node))
    assert graphs[0] == graphs[1]
    assert [graphs[0][op] for op in ("Conv2D", "Conv2DBackpropInput", "BatchMatMulV2", "ConcatV2")] == [7, 4, 0, 0]
    assert not convolution.is_plain()


class Gate(keras.Layer):
    def call(self, maps):
        return tf.nn.elu(maps[..., ::-1]) * tf.sigmoid(tf.reduce_max(maps, [1, 2])[:, None, None])


class Attention(keras.Layer):
    def __init__(self):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, 3)

    def call(self, tokens):
        return self.attention(tokens, tokens)


def test_a_users_custom_and_stock_layers_become_stock_keras():
    classifier = with_backbone(
        layers.Resizing(7, 12, "lanczos3", antialias=True),
        layers.Conv2D(4, 3, padding="same", activation="gelu"),
        layers.AveragePooling2D(2, padding="same"),
        layers.Conv2D(4, (1, 3), groups=2, use_bias=False),
        Gate(),
        layers.LayerNormalization(),
        layers.Dense(4),
        layers.Reshape((-1, 4)),
        Attention(),
        layers.Lambda(lambda tokens: tf.tanh(tokens) ** 2),
        mirrors=True,
    )
    stock_model(freeze(classifier)).save("stock.keras")
    expected = classifier(pictures()).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-4
    np.testing.assert_allclose(keras.saving.load_model("stock.keras")(pictures()), expected, atol=1e-6)
    with pytest.raises(NotImplementedError, match="no stock form of the Cumsum"):
        stock_model(freeze(with_backbone(layers.Lambda(lambda maps: tf.cumsum(maps, 1)))))


def test_an_export_with_other_scores_never_gets_its_name(small, monkeypatch):
    monkeypatch.setattr(model, "freeze", lambda _: freeze(with_backbone(layers.Conv2D(5, 1))))
    with pytest.raises(UserError, match="nothing was written: its scores are off"):
        api.export(model_dir=small, out="out/model.keras")
    assert not Path("out").exists()


def test_refusals_come_before_the_work(small, monkeypatch):
    write_lines("mine.onnx", "mine")
    Path("folder").mkdir()
    monkeypatch.setattr(model, "MAX_BYTES", 100)
    for settings, message in [
        ({"out": "mine.onnx"}, "is yours"),
        ({"out": small}, "is an input"),
        ({"out": "folder", "format": "litert"}, r"one file, such as .*model\.tflite"),
        ({"out": "new.onnx"}, "past the limit"),
    ]:
        with pytest.raises(UserError, match=message):
            api.export(model_dir=small, **settings)
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match=r'tf2onnx.*pip install "\.\[export\]"'):
        api.export(model_dir=small, out="new.onnx")
