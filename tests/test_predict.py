import csv
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from helpers import picture, save, write_classes
from PIL import Image

from tfnoise import api
from tfnoise.api import PredictSettings, UserError
from tfnoise.predict import COMMAND
from tfnoise.runtime.backend import keras, tf


def predict(model_dir, *paths, **settings):
    return api.predict(PredictSettings(model_dir=model_dir, paths=paths, **settings))


@pytest.mark.parametrize("target", ["Category", "Crypt_Gs2"])
def test_files_get_the_runs_accuracy_and_a_confidence_near_it(finished_runs, split_folder, target):
    metrics = finished_runs[target]
    predictions = predict(metrics["run_dir"], split_folder / "test")["predictions"]
    accuracy = np.mean([one["class"] == Path(one["path"]).parent.name for one in predictions])
    assert accuracy == metrics["test_accuracy"] == predict(metrics["run_dir"], out_dir="out")["accuracy"]
    assert np.mean([one["confidence"] for one in predictions]) == pytest.approx(accuracy, abs=0.2)
    exported = predict(f"{metrics['run_dir']}/saved_model", split_folder / "test")["predictions"]
    assert [one["confidence"] for one in exported] == pytest.approx(
        [one["confidence"] for one in predictions], abs=1e-4
    )


def test_csv_output_keeps_names_as_text(finished_runs, capsys):
    save(picture(0, (40, 30), tint=1), Path("=1+1, é.png"))
    COMMAND.main([f"--model_dir={finished_runs['Category']['run_dir']}", "=1+1, é.png"])
    header, row = csv.reader(capsys.readouterr().out.splitlines())
    assert (header, row[:2]) == (["path", "class", "confidence"], ["'=1+1, é.png", "dog"])


def test_bad_files_and_models_are_named(finished_runs, folder, tmp_path):
    run = finished_runs["Category"]["run_dir"]
    (folder / "cat" / "page.jpg").write_text("<html>")
    (folder / "dog" / "cut.png").write_bytes((folder / "dog" / "0.png").read_bytes()[:100])
    with pytest.raises(UserError, match=r"(?s)--skip_bad.*page\.jpg.*cut\.png"):
        predict(run, folder)
    result = predict(run, folder, skip_bad=True)
    assert (len(result["predictions"]), len(result["skipped"])) == (36, 2)
    with pytest.raises(UserError, match="is not a model"):
        predict(folder, folder / "fox")
    shutil.copytree(run, tmp_path / "unfinished", ignore=shutil.ignore_patterns("weights.*", "saved_model"))
    with pytest.raises(UserError, match="not finished"):
        predict("unfinished", folder / "fox")


def test_classes_are_matched_by_name(finished_runs, tmp_path):
    for index in range(4):
        save(picture(index, (50, 50), tint=2 - index % 2), tmp_path / "s" / ("Fox", "dog")[index % 2] / f"{index}.png")
    run = finished_runs["Category"]["run_dir"]
    right = [one["class"] == Path(one["path"]).parent.name.lower() for one in predict(run, "s")["predictions"]]
    assert predict(run, source="s", test_fraction=0, split="train")["accuracy"] == np.mean(right) > 0.5
    with pytest.raises(UserError, match=r"no output for 1 classes.*wolf"):
        predict(run, source=write_classes(tmp_path / "t", ["cat", "wolf"], 3))


@pytest.mark.parametrize("form", ["model.keras", "exported"])
def test_a_users_model_with_softmax_and_pixels_to_255(folder, form):
    model = keras.Sequential(
        [keras.Input((16, 16, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax")]
    )
    model.set_weights([np.eye(3) / 100, np.zeros(3)])
    model.save(form) if form.endswith(".keras") else model.export(form, verbose=False)
    with pytest.raises(UserError, match="--input_range"):
        predict(form, folder / "dog" / "0.png")
    (found,) = predict(form, folder / "dog" / "0.png", classes="cat,dog,fox", input_range="0,255")["predictions"]
    expected = model(np.asarray(picture([0, 1, 0], tint=1), np.float32)[None]).numpy().max()
    assert (found["class"], found["confidence"]) == ("dog", pytest.approx(expected, abs=1e-5))


def brightness_model(levels):
    """It answers with the class whose level of grey is nearest."""
    layers = [keras.Input((8, 8, 1)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(len(levels))]
    (model := keras.Sequential(layers)).set_weights([np.array([levels]) / 50, -np.square(levels) / 100])
    model.save("model.keras")
    return "model.keras"


@pytest.fixture
def greys(tmp_path):
    """The settings of a model that also knows `far`, on a dataset of which it never answers `none`."""
    answers = {"<b>": [0, 0, 0, 41, 119], "=1+1": [40, 40, 1], "none": [39, 201]}
    for name, levels in answers.items():
        for index, level in enumerate(levels):
            save(Image.new("L", (8, 8), level), tmp_path / "greys" / "train" / name / f"{index}.png")
    given = {"model_dir": brightness_model([200, 40, 0, 80, 120]), "classes": "far,=1+1,<b>,none,other"}
    return given | {"input_range": "0,255"}


def test_precision_recall_and_confusion_on_a_worked_case(greys, capsys):
    scored = {"source": "greys", "test_fraction": 0, "split": "train"}
    result = api.predict(**greys, **scored, top_k=2)
    assert result["per_class"] == [
        {"class": "<b>", "precision": 3 / 4, "recall": 3 / 5, "images": 5},
        {"class": "=1+1", "precision": 2 / 4, "recall": 2 / 3, "images": 3},
        {"class": "none", "precision": None, "recall": 0, "images": 2},
    ]
    assert result["confusion_matrix"] == [[3, 1, 0], [1, 2, 0], [0, 1, 0]]
    assert (result["accuracy"], result["top_k_accuracy"]) == (0.5, 0.6)
    assert result["balanced_accuracy"] == pytest.approx((3 / 5 + 2 / 3) / 3)
    page = Path(result["mistakes"]).read_text("utf-8")
    assert page.count("<figure>") == 5 and "<b>&lt;b&gt;</b> taken for <b>other</b>" in page and "<b><b>" not in page
    _, *rows = csv.reader(Path(result["mistakes"]).with_suffix(".csv").read_text("utf-8").splitlines())
    assert rows[0][:3] == ["train/none/1.png", "none", "far"] and ["train/<b>/3.png", "<b>", "'=1+1"] in [
        row[:3] for row in rows
    ]
    assert [float(row[3]) for row in rows] == sorted((float(row[3]) for row in rows), reverse=True)
    assert "-     0.0%        2  none" in COMMAND.describe(json.loads(json.dumps(result)))

    Path(result["mistakes"]).write_text("my notes")
    assert api.predict(**greys, **scored)["mistakes"] is None and "--out_dir" in capsys.readouterr().err
    with pytest.raises(UserError, match="has been edited"):
        api.predict(**greys, **scored, out_dir=Path(result["mistakes"]).parent)
    assert Path(result["mistakes"]).read_text() == "my notes"


def test_top_k_lists_classes_from_the_likeliest(greys):
    result = api.predict(**greys, paths="greys/train/<b>/3.png", top_k=9)
    (found,) = result["predictions"]
    assert [one["class"] for one in found["top_k"]] == ["=1+1", "none", "<b>", "other", "far"]
    chances = np.exp(-np.square(41 - np.array([40, 80, 0, 120, 200])) / 100)
    assert [one["confidence"] for one in found["top_k"]] == pytest.approx(chances / chances.sum(), rel=0.01, abs=1e-30)
    header, row = csv.reader(COMMAND.describe(result).splitlines())
    assert (header[:5], row[1::2]) == (
        ["path", "class", "confidence", "class_2", "confidence_2"],
        ["'=1+1", "none", "<b>", "other", "far"],
    )


def test_many_classes_get_a_drawn_matrix_and_a_short_list():
    levels = 6 * np.arange(40)
    images = np.broadcast_to(np.uint8(levels)[:, None, None], (40, 8, 8))
    given = {"source": (images, np.arange(40)), "test_fraction": 0, "split": "train", "input_range": "0,255"}
    result = api.predict(brightness_model(levels[[*range(38), 39, 38]]), classes=list(range(40)), **given)
    lines = COMMAND.describe(result).splitlines()
    assert [line.split()[-1] for line in lines[4:7]] == ["38", "39", "0"] and len(lines) == 25
    assert 'alt="The confusion matrix"' in Path(result["mistakes"]).read_text("utf-8")


def torchvisions_resnet50(images):
    """Random weights under torchvision's names and axes, and the logits that its definition gives for them."""
    random, state = np.random.default_rng(0), {}

    def conv_norm(maps, conv, norm, filters, size, stride=1):
        kernel = random.standard_normal((filters, maps.shape[3], size, size), np.float32) / (
            size * maps.shape[3] ** 0.5
        )
        gain, bias, mean, variance = random.uniform(
            [[0.8], [0], [-0.1], [0.8]], [[1.2], [0.2], [0.1], [1.2]], (4, filters)
        ).astype(np.float32)
        state.update({f"{conv}.weight": kernel, f"{norm}.weight": gain, f"{norm}.bias": bias})
        state.update({f"{norm}.running_mean": mean, f"{norm}.running_var": variance})
        padded = tf.pad(maps, [[0, 0], *[[size // 2] * 2] * 2, [0, 0]])
        return (tf.nn.conv2d(padded, kernel.transpose(2, 3, 1, 0), stride, "VALID") - mean) / np.sqrt(
            variance + 1e-5
        ) * gain + bias

    maps = tf.constant((images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], tf.float32)
    maps = tf.nn.max_pool2d(
        tf.nn.relu(conv_norm(maps, "conv1", "bn1", 64, 7, 2)), 3, 2, [[0, 0], [1, 1], [1, 1], [0, 0]]
    )
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            name, width, stride = f"layer{stage + 1}.{block}", 64 << stage, 2 if stage and not block else 1
            branch = tf.nn.relu(conv_norm(maps, f"{name}.conv1", f"{name}.bn1", width, 1))
            branch = tf.nn.relu(conv_norm(branch, f"{name}.conv2", f"{name}.bn2", width, 3, stride))
            if not block:
                maps = conv_norm(maps, f"{name}.downsample.0", f"{name}.downsample.1", 4 * width, 1, stride)
            maps = tf.nn.relu(maps + conv_norm(branch, f"{name}.conv3", f"{name}.bn3", 4 * width, 1))
    state |= {
        "fc.weight": random.standard_normal((1000, 2048), np.float32) / 200,
        "fc.bias": np.zeros(1000, np.float32),
    }
    state["fc.bias"][[1, 999]] = 60, 30
    return state, maps.numpy().mean(axis=(1, 2)) @ state["fc.weight"].T + state["fc.bias"]


def test_imagenet_weights_from_a_folder_or_the_hub(tmp_path):
    images = np.stack([picture(seed, (32, 32)) for seed in range(2)]) / np.float32(255)
    state, logits = torchvisions_resnet50(images)
    (tmp_path / "hub").mkdir()
    safetensors.numpy.save_file(state, tmp_path / "hub" / "model.safetensors")
    (tmp_path / "hub" / "config.json").write_text(
        json.dumps({"architecture": "resnet50", "pretrained_cfg": {"input_size": [3, 32, 32]}})
    )
    scores = api.load_model("hub").scores(images).numpy()
    np.testing.assert_allclose(scores, logits, atol=2e-3)
    assert np.abs(logits[0] - logits[1]).max() > 0.1
    source = write_classes(tmp_path / "s", ["n01440764", "n15075141"], 2)
    with mock.patch("huggingface_hub.hf_hub_download", lambda name, file, **_: str(tmp_path / "hub" / file)):
        found = predict("hf:example/resnet50", source)["predictions"][0]
    assert (found["class"], found["name"]) == ("n01443537", "goldfish")
    scored = predict("hub", source=source, test_fraction=0, split="train")
    assert (scored["accuracy"], scored["accuracy_among_dataset_classes"]) == (0, 0.5)


def test_a_failed_hub_download_says_how_to_use_a_local_copy(folder):
    with (
        mock.patch("huggingface_hub.hf_hub_download", side_effect=OSError("no route")),
        pytest.raises(UserError, match=r"(?s)no route.*local copy"),
    ):
        predict("hf:example/absent", folder)


def test_a_model_without_names_on_numbered_folders_must_say_its_order(tmp_path):
    names = sorted(map(str, range(12)))
    for level, name in enumerate(names):
        save(Image.new("L", (8, 8), 20 * level), tmp_path / "s" / name / "0.png")
    layers = [keras.Input((8, 8, 1)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(12)]
    (model := keras.Sequential(layers)).set_weights([np.arange(12.0)[None] / 10, -(np.arange(12.0) ** 2)])
    model.save("model.keras")
    given = {"source": "s", "input_range": "0,255", "split": "train"}
    with pytest.raises(UserError, match=f"--classes=0,1,2,.* or --classes={','.join(names)}"):
        predict("model.keras", **given)
    assert predict("model.keras", **given, classes=",".join(names))["accuracy"] == 1
