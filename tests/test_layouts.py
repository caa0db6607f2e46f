"""Tables and layouts as other tools write them."""

import gzip
import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import picture, save, shown, write_classes, write_lines
from PIL import Image

from tfnoise import api
from tfnoise.api import DataSettings, LabelSettings, SubsetSettings, UserError
from tfnoise.data.subsets import WIKIART_STYLES
from tfnoise.models.classifier import Blueprint
from tfnoise.probes.prediction import _pixels

KINDS = ("moth", "wasp")


def flat(root, pattern, count=8):
    """Each name with its label. `part` changes half way."""
    names = [pattern.format(i=i, part=1 + 2 * i // count) for i in range(count)]
    for name in names:
        save(picture(list(f"{root}/{name}".encode())), Path(root) / name)
    return {name: KINDS[i % 2] for i, name in enumerate(names)}


def rows(labels, name=str):
    return [f"{name(path)},{label}" for path, label in labels.items()]


def stem(path):
    return Path(path).stem


def baked(source="s", **settings):
    result = api.bake_images(DataSettings(source=source, **settings))
    return result["splits"]["train"], result["splits"]["test"], result["unlabelled"]


def held_out(source="s"):
    return set(api.open_dataset(DataSettings(source=source)).test.ids)


@pytest.mark.parametrize("source", ["s", "s/labels.csv"])
def test_the_paths_in_a_table_give_the_split(source):
    train, test = flat("s", "train/{i}.png"), flat("s", "test/{i}.png", 4)
    write_lines("s/labels.csv", "path,label", *rows(train | test))
    assert shown(source) == train | test and held_out(source) == test.keys()


@pytest.mark.parametrize(
    ("heading", "marks"),
    [("is_valid", "False True"), ("is_training_image", "1 0"), ("Usage", "Training test"), ("split", "train valid")],
)
def test_a_column_gives_the_split(heading, marks):
    labels = flat("s", "images/{i}.png")
    write_lines(
        "s/labels.csv",
        f"path,label,{heading}",
        *(f"{row},{marks.split()[i > 4]}" for i, row in enumerate(rows(labels))),
    )
    assert held_out() == set(list(labels)[5:])


def test_a_table_in_each_split_wins_over_the_folders_there():
    expected = {}
    for split in ("train", "test"):
        labels = flat(f"s/{split}", "upload{part}/{i}.png")
        write_lines(f"s/{split}/metadata.csv", "file_name,label", *rows(labels))
        expected |= {f"{split}/{name}": label for name, label in labels.items()}
    assert shown("s") == expected and baked() == (8, 8, 0)


@pytest.mark.parametrize("name", ["metadata.jsonl", "labels.csv.gz", "metadata.parquet", "no header.tsv"])
@pytest.mark.parametrize("is_given", [False, True])
def test_other_kinds_of_table(name, is_given):
    labels, path = flat("s", "upload{part}/{i}.png"), Path("s") / name
    records = [{"file_name": file, "label": label} for file, label in labels.items()]
    if name.endswith("jsonl"):
        write_lines(path, *map(json.dumps, records))
    elif name.endswith("gz"):
        path.write_bytes(gzip.compress("\n".join(["path,label", *rows(labels)]).encode()))
    elif name.endswith("parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        write_lines(path, *(row.replace(",", "\t") for row in rows(labels)))
    assert shown(path if is_given else "s") == labels


@pytest.mark.parametrize("pattern", ["{}_images/x{}{{i}}.jpg", "{}/{{i}}.jpg"])
def test_bare_ids_beside_a_submission_file(pattern, capsys):
    labels, others = flat("s", pattern.format("train", "a")), flat("s", pattern.format("test", "b"), 3)
    write_lines("s/train.csv", "image_id,label", *rows(labels, stem))
    write_lines("s/sample_submission.csv", "image_id,label", *(f"{stem(name)},moth" for name in others))
    assert shown("s") == labels and baked()[2] == 3 and next(iter(others)) in capsys.readouterr().err


@pytest.mark.parametrize(("pattern", "heading"), [("images_part_{part}/a{i}.jpg", "dx"), ("train/a{i}.jpg", "species")])
def test_the_one_column_left_holds_the_labels_where_folders_give_no_classes(pattern, heading):
    labels = flat("s", pattern)
    write_lines("s/metadata.csv", f"id,{heading}", *rows(labels, stem))
    assert shown("s") == labels
    write_lines("s/metadata.csv", f"id,{heading},age", *(f"{row},{i}" for i, row in enumerate(rows(labels, stem))))
    with pytest.raises(UserError, match=f"{heading}, age.*--label_column"):
        baked()
    assert shown("s", label_column=heading.upper()) == labels


def test_one_hot_columns():
    for split in ("train", "valid"):
        marks = [
            f"{name}, {int(label == 'moth')}, {int(label == 'wasp')}"
            for name, label in flat(f"s/{split}", "{i}.jpg").items()
        ]
        write_lines(f"s/{split}/_classes.csv", "filename, moth, wasp", *marks)
    assert baked() == (8, 8, 0) and shown("s")["valid/3.jpg"] == "wasp"
    write_lines("s/valid/_classes.csv", "filename, moth, wasp", "0.jpg, 1, 0", "1.jpg, 1, 1")
    with pytest.raises(UserError, match="line 3: it marks moth, wasp"):
        baked()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("0,1,0.0,1.0,NA,nan,#N/A,-1,", ["0", "1", "0", "1"]),
        ("-1,1,-1.0,1", ["-1", "1", "-1", "1"]),
        ("none,unknown,other,", ["none", "unknown", "other"]),
    ],
)
def test_missing_labels(cells, expected):
    names = flat("s", "images/{i}.png", len(cells.split(",")))
    write_lines("s/labels.csv", "path,label", *rows(dict(zip(names, cells.split(","), strict=True))))
    assert shown("s") == dict(zip(names, expected, strict=False)) and baked()[2] == len(names) - len(expected)


def test_na_among_words_is_refused_by_line():
    write_lines("s/labels.csv", "path,label", *rows(flat("s", "{i}.png") | {"2.png": "NA"}))
    with pytest.raises(UserError, match="line 4: 'NA' could be a class or a missing label"):
        baked()


def test_an_unlabelled_folder_is_no_class():
    write_classes(Path("s"), (*KINDS, "no_label"), 4)
    assert set(shown("s").values()) == set(KINDS) and baked()[2] == 4


@pytest.mark.parametrize("source", ["s", "s/labels.csv"])
def test_images_that_a_table_leaves_out_are_counted_and_named(source, capsys):
    write_classes(Path("s"), KINDS, 10)
    write_classes(Path("s"), ["beetle"], 2, seed=1)
    write_lines("s/labels.csv", "path,label", *(f"{name}/{i}.png,{name}" for name in KINDS for i in range(10)))
    assert baked(source)[2] == 2 and "beetle/0.png, beetle/1.png" in capsys.readouterr().err


def test_a_table_for_training_and_folders_for_testing():
    write_lines("s/train.csv", "path,label", *rows(flat("s", "train/{i}.png")))
    write_classes(Path("s/test"), KINDS, 2)
    assert baked() == (8, 4, 0)


@pytest.mark.parametrize(
    "lines",
    [
        ["museum,licence", "Musée,CC BY"],
        ["file,photographer", *(f"{name}/{i}.png,José {i % 2}" for name in KINDS for i in range(4))],
        ["id,label", "0,moth", "1,wasp"],
        ["id,clean,label", *(f"{name}/{i}.png,{name},moth" for name in KINDS for i in range(4))],
        ['an "unclosed,quote'],
    ],
)
def test_other_tables_leave_class_folders_as_they_are(lines):
    expected = shown(write_classes(Path("s"), KINDS, 4))
    write_lines("s/credits.csv", *lines, encoding="cp1252")
    assert shown("s") == expected


@pytest.mark.parametrize(
    ("header", "encoding", "message"), [("file,species", "utf-8", "--label_column"), ("path,label", "utf-16", "UTF-8")]
)
def test_a_table_of_labels_is_never_passed_over_for_folder_names(header, encoding, message):
    write_lines("s/sheet.csv", header, *rows(flat("s", "site {part}/{i}.png")), encoding=encoding)
    with pytest.raises(UserError, match=message):
        baked()
    assert set(shown("s", label_column="folder").values()) == {"site 1", "site 2"}


def test_a_macs_accents_equal_the_tables():
    labels = {
        unicodedata.normalize("NFC", name): one
        for name, one in flat("s", unicodedata.normalize("NFD", "été/{i}.png")).items()
    }
    write_lines("s/labels.csv", "path,label", *rows(labels))
    assert shown("s") == shown("s/labels.csv") == labels


def test_a_missing_file_never_stands_for_its_namesake():
    write_lines("s/labels.csv", "path,label", *rows(flat("s", "{i}.png")))
    save(picture(0), Path("s/backup/0.png"))
    Path("s/0.png").unlink()
    with pytest.raises(UserError, match="png: No such file"):
        baked()


def test_ten_bits_share_one_scale_with_later_bakes_and_with_predict():
    values = np.random.default_rng(0).integers(0, 1024, (9, 4, 4), np.uint16).repeat(4, 1).repeat(4, 2)
    values[1] //= 8
    values[8, 0, 0] = 4000
    for i in range(8):
        save(Image.fromarray(values[i]), Path(f"s/{KINDS[i % 2]}/{i}.tif"))
    for count in (8, 9):
        dataset = api.open_dataset(DataSettings(source="s", test_fraction=0))
        expected = (values[[int(stem(name)) for name in dataset.train.ids]] / 1023 * 255).round().clip(0, 255)
        np.testing.assert_array_equal(dataset.train.pixels()[..., 0], expected)
        assert len(dataset.train) == count and not dataset.manifest["copies"]
        save(Image.fromarray(values[8]), Path("s/moth/8.tif"))
    rule = Blueprint.from_json(json.loads(json.dumps(Blueprint("fast", KINDS, dataset.rule).to_json()))).rule
    np.testing.assert_array_equal(
        _pixels(Path("s/wasp/1.tif"), rule), dataset.train[dataset.train.ids == "wasp/1.tif"].pixels()[0]
    )


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp", "heic", "avif"])
def test_turned_thumbnails_are_stored_whole(extension):
    exif = Image.Exif()
    exif[0x0112] = 6
    for i in range(4):
        save(picture(i, (24, 16)), Path(f"s/{KINDS[i % 2]}/{i}.{extension}"), exif=exif.tobytes())
    assert api.open_dataset(DataSettings(source="s")).train.pixels().shape[1:3] == (24, 16)


def test_an_export_of_tasks_goes_by_its_image_column():
    flat("s", "moth/{i}.png", 1), flat("s", "wasp/{i}.png", 4), flat("s", "moth/m{i}.png", 3)
    write_lines(
        "export.csv",
        "annotator,choice,id,image",
        *(f"1,wasp,{i + 1},/data/upload/3/0a1b2c3d-m{i}.png" for i in range(2)),
    )
    before = shown("s")
    for column in (None, "choice"):
        name = api.make_labels(LabelSettings(source="s", import_csv="export.csv", column=column))["labels"]
        assert shown("s", name) == before | {"moth/m0.png": "wasp", "moth/m1.png": "wasp"}


def test_hugging_faces_parquet_files():
    names = {
        "info": {"features": {"img": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["wasp", "moth"]}}}
    }
    Path("s/data").mkdir(parents=True)
    for number, (name, labels) in enumerate(
        {
            "train-00000-of-00002": [0, 1],
            "train-00001-of-00002": [1, -1],
            "validation-00000-of-00001": [1],
            "test-00000-of-00001": [-1],
        }.items()
    ):
        files = [
            {"bytes": save(picture([number, i]), Path("one.png")).read_bytes(), "path": None}
            for i in range(len(labels))
        ]
        table = pyarrow.table({"img": files, "kind": labels, "note": ["x"] * len(labels)})
        pyarrow.parquet.write_table(
            table.replace_schema_metadata({"huggingface": json.dumps(names)}), f"s/data/{name}.parquet"
        )
    assert shown("s") == {"0": "wasp", "1": "moth", "2": "moth", "test/0": "moth"} and baked() == (3, 1, 2)
    np.testing.assert_array_equal(api.open_dataset(DataSettings(source="s")).train.pixels()[2], picture([1, 0]))
    os.truncate("s/data/train-00000-of-00002.parquet", 100)
    with pytest.raises(UserError, match=r"train-00000-of-00002\.parquet is damaged"):
        baked()


IMAGES = np.stack([picture(i, (12, 10)) for i in range(24)])
LABELS = np.arange(24) % 12


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": IMAGES[:20], "y_train": LABELS[:20], "x_test": IMAGES[20:], "y_test": LABELS[20:]},
        {
            "train_images": IMAGES[:20],
            "train_labels": LABELS[:20, None],
            "val_images": IMAGES[20:],
            "val_labels": LABELS[20:, None],
        },
        {"images": IMAGES.transpose(0, 3, 1, 2) / 255, "labels": np.eye(12)[LABELS]},
        {"arr_0": IMAGES.astype(float), "arr_1": LABELS.astype(float)},
    ],
)
def test_arrays(arrays):
    np.savez("s.npz", **arrays)
    dataset = api.open_dataset(DataSettings(source="s.npz"))
    rows = [int(name.removeprefix("test/")) + 20 * name.startswith("test/") for name in dataset.examples.ids]
    assert dataset.classes == list(map(str, range(12))) and sorted(rows) == list(range(24)) and len(dataset.test)
    np.testing.assert_array_equal(dataset.examples.pixels(), IMAGES[rows])
    np.testing.assert_array_equal(dataset.examples.labels, LABELS[rows])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS[:5]}, r"x \(24, 10, 12, 3\), y \(5,\)"),
        ({"x": IMAGES / 127 - 1, "y": LABELS}, "pixels run from -1"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
    ],
)
def test_unclear_arrays_are_refused(arrays, message):
    np.savez("s.npz", **arrays)
    with pytest.raises(UserError, match=message):
        baked("s.npz")


@pytest.mark.parametrize("has_table", [True, False])
@pytest.mark.parametrize("source", ["k", "k/ILSVRC", "k/ILSVRC/Data/CLS-LOC"])
def test_kaggles_imagenet_keeps_its_validation_set(source, has_table):
    root, wnids = Path("k/ILSVRC/Data/CLS-LOC"), ["n01440764", "n02119789"]
    write_classes(root / "train", wnids, 2, extension="JPEG")
    save(picture(1), root / "val" / "ILSVRC2012_val_00000001.JPEG")
    write_lines(
        "k/ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_00000001.xml", f"<object><name>{wnids[1]}</name></object>"
    )
    if has_table:
        write_lines("k/LOC_val_solution.csv", "ImageId,PredictionString", f"ILSVRC2012_val_00000001,{wnids[1]} 1 2 3 4")
    dataset = api.open_dataset(DataSettings(source=source))
    assert (dataset.classes, len(dataset.train), dataset.test.labels.tolist()) == (wnids, 4, [1])


def test_wikiarts_two_damaged_files_are_left_out_and_no_others():
    write_classes(Path("w"), [styles[0] for styles in WIKIART_STYLES.values()], 1)
    known = "Baroque/rembrandt_woman-standing-with-raised-hands.jpg"
    write_lines(f"w/{known}", "cut")
    assert api.bake_subset(SubsetSettings(subset="wikiart", source="w"))["skipped"] == [known]
    write_lines("w/Baroque/other.jpg", "cut")
    with pytest.raises(UserError, match=r"other\.jpg"):
        api.bake_subset(SubsetSettings(subset="wikiart", source="w"))


def test_layouts_without_labels_are_refused():
    flat("pets", "train/cat.{i}.jpg"), flat("pets", "test1/{i}.jpg")
    with pytest.raises(UserError, match="train folder has no class folders"):
        baked("pets")
    names = flat("s", "{i}.png")
    write_lines("s/metadata.csv", "file_name,text", *(f"{name},a photo of {name}" for name in names))
    with pytest.raises(UserError, match="as captions do"):
        baked()
    write_lines("s/metadata.csv", "file_name,choice", "0.png,moth", '1.png,"{""choices"": [""moth"", ""wasp""]}"')
    with pytest.raises(UserError, match=r"line 3.*one class"):
        baked()


def test_beside_tables_for_training_and_testing_another_is_passed_over():
    for name in ("Train", "Test", "Meta"):
        write_lines(f"s/{name}.csv", "Path,label", *rows(flat("s", f"{name}/{{i}}.png", 2 if name == "Meta" else 8)))
    assert baked() == (8, 8, 2)
