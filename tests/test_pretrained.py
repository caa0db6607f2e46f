import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import picture, save, stopped, write_classes
from opinions import write_dinov2
from PIL import Image
from scipy.special import erf, softmax

from tfnoise import api
from tfnoise.api import UserError
from tfnoise.data.images import ResizeRule
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.features import Features, dataset_features
from tfnoise.models.resampling import resized
from tfnoise.runtime.backend import tf
from tfnoise.storage import feature_cache
from tfnoise.training.loop import Loop


@pytest.fixture
def dinov2():
    return write_dinov2(Path("dinov2"), width=128)


def by_pillow(maps, height, width):
    planes = [
        Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC) for plane in maps.transpose(2, 0, 1)
    ]
    return np.stack(planes, axis=2)


def by_definition(weights, image):
    """DINOv2's class token, its mean patch and the first block's, for a standardised image, by the file's names."""

    def dense(name, values):
        return values @ weights[f"{name}.weight"].reshape(-1, values.shape[-1]).T + weights[f"{name}.bias"]

    def norm(name, values):
        centred = values - values.mean(axis=1, keepdims=True)
        return (
            centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]
            + weights[f"{name}.bias"]
        )

    rows, columns = image.shape[0] // 14, image.shape[1] // 14
    patches = image.reshape(rows, 14, columns, 14, 3).transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)
    places = weights["embeddings.position_embeddings"][0]
    tokens = dense("embeddings.patch_embeddings.projection", patches)
    tokens += by_pillow(places[1:].reshape(3, 3, -1), rows, columns).reshape(tokens.shape)
    tokens = np.vstack([weights["embeddings.cls_token"][0] + places[0], tokens])
    for block in ("encoder.layer.0", "encoder.layer.1"):
        earlier = norm("layernorm", tokens[1:].mean(axis=0, keepdims=True))[0]
        parts = (
            dense(f"{block}.attention.attention.{part}", norm(f"{block}.norm1", tokens))
            for part in ("query", "key", "value")
        )
        heads = zip(*(np.split(part, 2, axis=1) for part in parts), strict=True)
        attended = np.hstack([softmax(query @ key.T / 8, axis=1) @ value for query, key, value in heads])
        tokens += weights[f"{block}.layer_scale1.lambda1"] * dense(f"{block}.attention.output.dense", attended)
        hidden = dense(f"{block}.mlp.fc1", norm(f"{block}.norm2", tokens))
        tokens += weights[f"{block}.layer_scale2.lambda1"] * dense(
            f"{block}.mlp.fc2", hidden * (1 + erf(hidden / 2**0.5)) / 2
        )
    tokens = norm("layernorm", tokens)
    return np.concatenate([tokens[0], tokens[1:].mean(axis=0), earlier])


@pytest.mark.parametrize(("channels", "size"), [(3, (28, 9)), (8, (5, 40))])
def test_resizing_is_pillows(channels, size):
    maps = np.random.default_rng(0).random((11, 17, channels), np.float32)
    np.testing.assert_allclose(resized(tf.constant(maps[None]), size)[0], by_pillow(maps, *size), atol=1e-5)


def test_the_transformer_is_the_one_defined_at_any_size_and_in_16_bits(dinov2):
    backbone, weights = api.load_model(dinov2).keras.backbone, safetensors.numpy.load_file(dinov2 / "model.safetensors")
    for size in ((42, 42), (28, 70)):
        images = np.random.default_rng(0).standard_normal((2, *size, 3), np.float32)
        expected = [by_definition(weights, image)[:256] for image in images]
        np.testing.assert_allclose(backbone(tf.constant(images)), expected, atol=2e-4)
    traced = tf.function(backbone, [tf.TensorSpec([None, *size, 3], tf.bfloat16)], autograph=False)
    np.testing.assert_allclose(traced(tf.cast(images, tf.bfloat16)), expected, atol=0.15)


def test_a_model_without_a_head_gives_no_scores(dinov2, folder):
    with pytest.raises(UserError, match=r"has no head.*transfer"):
        api.predict(dinov2, paths=[folder])
    (dinov2 / "config.json").write_text(json.dumps({"architecture": "vit_small_patch14_reg4_dinov2"}))
    with pytest.raises(UserError, match="reg4_dinov2, which cannot be loaded"):
        api.load_model(dinov2)


def test_timms_test_size_and_label_names_are_used(dinov2):
    weights = safetensors.numpy.load_file(dinov2 / "model.safetensors")
    head = {"head.weight": np.ones((2, 128), np.float32), "head.bias": np.float32([0, 1])}
    safetensors.numpy.save_file(weights | head, dinov2 / "model.safetensors")
    with pytest.raises(UserError, match="do not fit"):  # a head on the class token alone is not ours
        api.load_model(dinov2)
    config = {"architecture": "resnet18", "label_names": ["moth", "wasp"]}
    config["pretrained_cfg"] = {"input_size": [3, 32, 32], "test_input_size": [3, 40, 40], "test_crop_pct": 1.0}
    ours = Classifier(Blueprint("resnet18", ("a", "b"), ResizeRule(32, 32))).named_weights()
    state = {name.replace("head.output", "fc"): weight.numpy() for name, weight in ours.items() if weight.shape}
    state = {
        name: np.ascontiguousarray(one.transpose(3, 2, 0, 1) if one.ndim == 4 else one.T) for name, one in state.items()
    }
    safetensors.numpy.save_file(state, dinov2 / "model.safetensors")
    (dinov2 / "config.json").write_text(json.dumps(config))
    model = api.load_model(dinov2)
    assert (model.classes, model.rule) == (("moth", "wasp"), ResizeRule(40, 40, 1.0))


def test_a_wide_photo_is_seen_whole_in_transfer_and_in_predict(dinov2):
    for name, colour in (("left", "red"), ("right", "blue")):
        for number in range(8):
            (image := picture([number, len(name)], (300, 128))).paste(colour, (0, 0, 70, 128))
            save(image, Path("wide", name, f"{number}.jpg"))
    metrics = api.transfer("wide", model_dir=dinov2, network_size=28, learning_rate=1e-4, steps=3, test_fraction=0.5)
    assert metrics["test_accuracy"] == 1
    found = api.predict(metrics["run_dir"], paths=["wide"])["predictions"]
    assert all(Path(one["path"]).parent.name == one["class"] for one in found)


def test_features_are_cached_by_weights_size_and_picture_within_a_limit(dinov2, folder, monkeypatch):
    source, dataset = api.load_model(dinov2).keras, api.open_dataset(folder)
    cache, examples = dataset.folder.parent / "@features", dataset.examples
    first = dataset_features(source, dataset, 28)(examples)
    (part,) = cache.glob("*/*.npz")
    np.testing.assert_array_equal(dataset_features(source, dataset, 28)(examples[::-1]), first[::-1])
    assert list(cache.glob("*/*.npz")) == [part]
    part.write_bytes(part.read_bytes()[:-300])
    np.testing.assert_array_equal(dataset_features(source, dataset, 28)(examples), first)
    assert not np.allclose(dataset_features(source, dataset, 14)(examples), first, atol=0.1)
    source.backbone.last_norm.offset.assign_add(np.ones(128, np.float32))
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 1)
    np.testing.assert_allclose(dataset_features(source, dataset, 28)(examples), first + 1, atol=0.02)
    assert len(list(cache.iterdir())) == 1


def test_a_transfer_adds_earlier_blocks_to_the_audits_features_and_computes_none_again(dinov2, folder, monkeypatch):
    dataset = api.open_dataset(folder)
    audited = dataset_features(api.load_model(dinov2).keras, dataset, 28)(dataset.examples)
    monkeypatch.delattr(Features, "_computed")
    run = api.load_model(api.transfer(folder, model_dir=dinov2, network_size=28, learning_rate=1e-4, steps=2)).keras
    cached, weights = (
        Features(run, dataset)(dataset.examples),
        safetensors.numpy.load_file(dinov2 / "model.safetensors"),
    )
    np.testing.assert_array_equal(cached[:, :256], audited)
    image = (dataset.examples[:1].pixels()[0] / 255 - run.pixel_mean.numpy()) / run.pixel_std.numpy()
    expected = by_definition(weights, by_pillow(image.astype(np.float32), 28, 28))
    np.testing.assert_allclose(cached[0], expected, atol=0.15)
    np.testing.assert_allclose(
        run.features(tf.cast(dataset.examples[:1].pixels(), "float32") / 255)[0], expected, atol=1e-3
    )


def test_the_audit_takes_earlier_blocks_for_a_small_set_of_photos(dinov2, monkeypatch):
    dataset = api.open_dataset(write_classes(Path("photos"), each=2, size=(256, 256), extension="jpg"))
    compute = dataset_features(source := api.load_model(dinov2).keras, dataset, 28)
    few = compute(dataset.examples)
    monkeypatch.setattr("tfnoise.models.features._MOST_WITH_EARLIER", 5)
    many = dataset_features(source, dataset, 28)(dataset.examples)
    assert few.shape[1] > many.shape[1]
    np.testing.assert_array_equal(compute.of_last_block(dataset.examples), many)


def test_a_stopped_transfer_of_release_0_3_keeps_its_default_model_and_plain_classes(dinov2, folder, monkeypatch):
    monkeypatch.setattr("tfnoise.training.resuming.IMAGENET_WEIGHTS", str(dinov2.resolve()))
    given = {"source": folder, "network_size": 14, "steps": 2, "learning_rate": 1e-4}
    with stopped(Loop, "run"):
        api.transfer(**given, model_dir=dinov2, balanced=False)
    (path,) = Path("runs").glob("*/run.json")
    stored = json.loads(path.read_text())
    del stored["flags"]["balanced"], stored["derived"]
    path.write_text(json.dumps(stored))
    assert Path(api.transfer(**given)["run_dir"]) == path.parent.resolve()
