import csv
import importlib.util
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import CIFAR10, picture, save, shown, stopped, write_cifar10, write_classes, write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfnoise import api
from tfnoise.api import UserError
from tfnoise.export import COMMAND
from tfnoise.exporting import layout
from tfnoise.exporting.names import class_folders
from tfnoise.runtime.backend import keras


def files_in(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def names_in(folder):
    return [path.name for path in Path(folder).iterdir()]


def decide(source, name, *lines):
    api.make_labels(source, import_csv=write_lines(f"{name}.csv", "id,label", *lines))


def baked(source):
    """How often each picture is in each class and split."""
    dataset = api.open_dataset(source)
    return Counter(
        (pixels.tobytes(), dataset.classes[label], split)
        for split, examples in (("train", dataset.train), ("test", dataset.test))
        for pixels, label in zip(examples.pixels(), examples.labels, strict=True)
    )


def assert_loaders_read(root, allow_empty=False):
    """Every file, under one map from class to index. torchvision is in the `bench` extra."""
    classes = sorted(path.name for path in (root / "train").iterdir())
    for split in root.glob("*/"):
        expected = sorted((str(path), classes.index(path.parent.name)) for path in split.glob("*/*"))
        loaded = keras.utils.image_dataset_from_directory(split, image_size=(8, 8), shuffle=False, verbose=False)
        labels = np.concatenate([labels for _, labels in loaded]).tolist()
        assert (loaded.class_names, sorted(zip(loaded.file_paths, labels, strict=True))) == (classes, expected)
        if importlib.util.find_spec("torchvision"):
            from torchvision.datasets import ImageFolder

            loaded = ImageFolder(split, allow_empty=allow_empty)
            assert (loaded.classes, sorted(loaded.samples)) == (classes, expected)
            assert all(image.mode == "RGB" for image, _ in loaded)


def test_folders_hold_the_original_bytes_with_the_review_applied(folder, tmp_path, capsys):
    decide(folder, "reviewed", "cat/3.png,dog", "fox/3.png,dog", "cat/7.png,drop")
    before, dataset = files_in(folder), api.open_dataset(folder)
    COMMAND.main([f"--source={folder}", "--out=clean"])
    printed = capsys.readouterr()
    assert "reviewed is applied" in printed.err and "2 relabelled, 1 dropped" in printed.out
    found = files_in("clean")
    assert sorted((*name.split("/")[:2], content) for name, content in found.items()) == sorted(
        ("test" if image in dataset.test.ids else "train", label, before[image])
        for image, label in shown(folder, "reviewed").items()
    )
    assert found[f"{'test' if 'dog/3.png' in dataset.test.ids else 'train'}/dog/3.png"] == before["dog/3.png"]
    assert files_in(folder) == before and not list(tmp_path.glob(".clean*"))
    assert_loaders_read(tmp_path / "clean")
    assert api.export(folder, out="raw", labels="none")["images"] == 36
    assert baked("raw") == baked(folder)


def test_another_label_set_is_mentioned_but_not_applied(folder, capsys):
    decide(folder, "fixes", "cat/7.png,drop")
    assert api.export(folder, out="a")["dropped"] == 0
    assert "--labels: fixes" in capsys.readouterr().err
    assert api.export(folder, out="b", labels="fixes")["dropped"] == 1


def test_files_that_a_loader_skips_or_cannot_decode_become_png(tmp_path):
    source = write_classes(tmp_path / "s", each=2)
    forms = {
        "same.heic": {},
        "same.webp": {},
        "same.tiff": {},
        "same.gif": {},
        "same.ppm": {},
        "webp.jpg": {"format": "WEBP"},
    }
    kept = {"same.png": {}, "png.jpg": {"format": "PNG"}, "a.jfif": {"format": "JPEG"}, "B.JPG": {}, "plain.bmp": {}}
    for seed, (name, options) in enumerate((forms | kept).items()):
        save(picture(seed), source / "cat" / name, **options)
    save(picture(50).quantize(16), source / "dog" / "palette.bmp")
    save(picture(51).convert("CMYK"), source / "dog" / "cmyk.jpg")
    save(Image.fromarray(np.asarray(picture(52).convert("L"), np.uint16) * 16), source / "dog" / "deep.tif")
    (exif := Image.Exif())[274] = 6
    save(picture(53, (16, 32)), source / "fox" / "turned.jpg", exif=exif)
    save(picture(54, (16, 32)), source / "fox" / "turned.webp", exif=exif)
    result = api.export(source, out="clean", test_fraction=0)
    assert result["converted"] == len(forms) + 3 and "1 photos are turned" in result["remarks"][-1]
    found = files_in("clean")
    for name, own in (
        ("same.png",) * 2,
        ("png.png", "png.jpg"),
        ("a.jpg", "a.jfif"),
        ("B.JPG",) * 2,
        ("plain.bmp",) * 2,
    ):
        assert found[f"train/cat/{name}"] == (source / "cat" / own).read_bytes()
    assert Image.open("clean/train/fox/turned.png").size == (32, 16)
    assert_loaders_read(tmp_path / "clean")
    ours, theirs = (api.open_dataset(one, test_fraction=0).train.pixels() for one in ("clean", source))
    assert sorted(map(bytes, ours)) == sorted(map(bytes, theirs))
    api.export(source, out="table", format="csv", test_fraction=0)
    assert set(files_in("table").values()) > set(files_in(source).values())


def test_odd_class_names_get_safe_folders_and_bake_to_the_same_classes(tmp_path):
    classes = [
        "..",
        "CON",
        "a/b",
        "a_b",
        "a:b",
        "Cat",
        "cat",
        "<b>",
        "=1+1",
        ".hid",
        "end.",
        "unlabelled ",
        "[1]",
        "train",
    ]
    images = np.stack([picture(seed) for seed in range(4 * len(classes))])
    labels = np.arange(len(images)) % len(classes)
    np.savez(
        "odd.npz", x_train=images[14:], y_train=labels[14:], x_test=images[:14], y_test=labels[:14], classes=classes
    )
    assert api.export("odd.npz", out="deep/clean")["classes"] == classes
    assert names_in("deep") == ["clean"] and {"a_b", "Cat", "=1+1", "CON_"} < set(names_in("deep/clean/train"))
    assert_loaders_read(tmp_path / "deep" / "clean")
    assert baked("deep/clean") == baked("odd.npz")


@given(st.lists(st.text("aA._ /\\:é\u0301e\u0131İi\n\udc80", max_size=3) | st.text() | st.just("nul .x"), unique=True))
def test_class_folders_differ_everywhere_and_are_valid_on_windows(classes):
    folders = class_folders(classes)
    for same in (str.casefold, str.upper):
        assert len({unicodedata.normalize("NFC", same(name)) for name in folders}) == len(classes)
    for name in folders:
        assert len(name.encode()) < 120 and name == name.strip(". ") != ""
        assert not set(name) & set('<>:"/\\|?*\n\0') and name.split(".")[0].strip().upper() != "NUL"


def test_file_names_that_collide_by_case_or_unicode_form_are_all_kept(tmp_path):
    names = ["1/é.png", "2/e\u0301.png", "3/É.PNG", "4/é-2.png", "5/aux.png", "6/what?.png", "7/what*.png"]
    source = write_classes(tmp_path / "s", each=1)
    for seed, name in enumerate(names):
        save(picture(seed), source / "cat" / name)
    api.export(source, out="clean", test_fraction=0)
    expected = {"0.png", "é.png", "é-3.png", "É-4.PNG", "é-2.png", "aux_.png", "what_.png", "what_-2.png"}
    assert set(names_in("clean/train/cat")) == expected
    assert sorted(files_in("clean").values()) == sorted(files_in(source).values())


def test_a_split_that_lacks_a_class_keeps_the_indices(tmp_path):
    source = tmp_path / "s"
    write_classes(source / "train", ["ant", "bee", "cat", "dog"], each=1)
    write_classes(source / "test", ["bee", "dog"], each=1, seed=1)
    decide(source, "reviewed", "train/bee/0.png,drop", "train/cat/0.png,dog")
    result = api.export(source, out="clean")
    assert result["classes"] == ["ant", "bee", "dog"] == api.open_dataset("clean").classes
    assert ["cat" in result["remarks"][0], *("allow_empty" in one for one in result["remarks"][1:])] == [True] * 3
    assert_loaders_read(tmp_path / "clean", allow_empty=True)


def test_cifar_and_archives(folder, tmp_path):
    images, labels = write_cifar10(tmp_path / "cifar", each=10)
    api.export("cifar", out="clean")
    np.testing.assert_array_equal(Image.open(f"clean/test/{CIFAR10[labels[53]]}/3.png"), images[53])
    assert baked("clean") == baked("cifar")
    archive = shutil.make_archive("packed", "zip", folder)
    api.export(archive, out="unpacked")
    assert sorted(files_in("unpacked").values()) == sorted(files_in(folder).values())
    for source in ("cifar", archive):
        with pytest.raises(UserError, match="Give a folder as --out"):
            api.export(source, out="table.csv")


@pytest.mark.parametrize("out", ["clean", "clean.csv"])
def test_a_table_names_each_kept_image_and_bakes_again(tmp_path, out):
    source = write_classes(tmp_path / "s", ["=1+1", "a, é", "dog"], each=5)
    decide(source, "reviewed", "dog/1.png,drop", "dog/2.png,=1+1")
    table = Path(api.export(source, format="csv", out=out)["table"])
    header, *rows = csv.reader(table.read_text("utf-8").splitlines())
    assert header == ["path", "label", "split"]
    assert sorted(((table.parent / path).read_bytes(), label) for path, label, _ in rows) == sorted(
        ((source / image).read_bytes(), label.replace("=", "'=")) for image, label in shown(source, "reviewed").items()
    )
    api.export(source, out="folders")
    assert baked(out) == baked(table) == baked("folders")


def test_nothing_of_the_users_is_replaced_and_the_source_is_left_alone(folder, tmp_path):
    write_lines("full/notes.txt", "mine")
    write_lines("mine.csv", "path,label,split")
    (folder / "owl").symlink_to(write_classes(tmp_path / "far", ["owl"], 2, seed=5) / "owl")
    Path("alias").symlink_to(folder)
    write_lines("literal.csv", "path,label", "shapes/cat/0.png,a", "shapes/dog/1.png,b")
    write_lines("loose.csv", "path,label", "shapes/cat/0,a", "shapes/dog/1,b")
    before = files_in(folder)
    for source, out, message in [
        (folder, "full", "not an empty folder"),
        (folder, "full/notes.txt", "not an empty folder"),
        (folder, "mine.csv", "is yours"),
        *((folder, out, "is inside") for out in ("shapes/clean", "shapes/a.csv", "alias/a/b", "far/owl/clean")),
        ("literal.csv", "shapes/clean", "is inside"),
        ("loose.csv", "clean", "is inside"),  # its names would match the copies too
    ]:
        with pytest.raises(UserError, match=message):
            api.export(source, out=out)
    assert files_in(folder) == before and files_in("full") == {"notes.txt": b"mine\n"}
    assert api.export("literal.csv", out="clean")["images"] == 2


@pytest.mark.parametrize("exists", [False, True])
def test_an_interrupted_export_leaves_nothing_and_a_killed_one_is_cleared(folder, exists):
    out = Path("clean")
    if exists:
        out.mkdir()
    with stopped(layout, "image_file", after=20):
        api.export(folder, out=out)
    assert (names_in(out) == []) if exists else not out.exists()
    write_lines(left := Path("clean/.tfnoise-export.partial/a" if exists else ".clean.partial/a"), "half")
    api.export(folder, out=out)
    assert len(files_in(out)) == 36 and not left.parent.exists()


def test_a_source_that_changed_since_baking_is_noticed(folder):
    old = api.open_dataset(folder)
    new = save(picture(99), folder / "cat" / "0.png").read_bytes()
    (folder / "dog" / "0.png").unlink()
    for out in ("old", "old.csv"):
        with pytest.raises(UserError, match=r"2 images .* have changed .*(cat/0.png|dog/0.png), "):
            api.export(dataset=f"shapes@{old.version}", out=out)
        assert not Path(out).exists()
    assert api.export(dataset="shapes", out="new")["images"] == 35 and new in files_in("new").values()
    folder.rename("moved")
    with pytest.raises(UserError, match="give its new place as --source"):
        api.export(dataset="shapes", out="gone")
    assert api.export("moved", out="found")["images"] == 35


def test_what_the_dataset_never_held_is_named(tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        write_classes(tmp_path / "s" / split, each=1, seed=seed)
    save(picture(9), tmp_path / "s" / "train" / "stray.png")
    write_lines("s/train/cat/page.jpg", "<html>")
    remarks = " ".join(api.export("s", out="clean", skip_bad=True)["remarks"])
    assert all(words in remarks for words in ("3 validation images", "stray.png", "page.jpg"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Give --out"),
        ({"out": "m.onnx"}, "Give its run as --model_dir"),
        ({"out": "m", "model_dir": "run"}, "Say what to make"),
        ({"out": "m.onnx", "model_dir": "run", "format": "litert"}, "is the name for --format=onnx"),
        ({"out": "m.h5", "model_dir": "run", "format": "keras"}, "end in .keras"),
        ({"out": "m.onnx", "model_dir": "run", "int8": True}, "--int8 goes with"),
        ({"out": "m.onnx", "model_dir": "run", "labels": "reviewed"}, "as it was trained"),
        ({"out": "m", "model_dir": "run", "format": "csv"}, "not --model_dir"),
    ],
)
def test_flags_that_contradict_each_other(settings, message):
    with pytest.raises(UserError, match=message):
        api.export(**settings)
