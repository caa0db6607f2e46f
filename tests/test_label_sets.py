import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import as_people_save, write_classes
from PIL import Image

from tfnoise import api
from tfnoise.api import LabelSettings, TrainSettings, UserError
from tfnoise.data.selection import select


def imported(source, text, **settings):
    Path("people.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = api.make_labels(LabelSettings(source=source, import_csv="people.csv", csv="out.csv", **settings))
    return result, Path("out.csv").read_text("utf-8")


def test_simulated_labels_export_and_leave_the_test_split_clean(split_folder):
    noise = {"source": split_folder, "noise": "uniform", "noise_rate": 0.5}
    result = api.make_labels(LabelSettings(**noise, csv="out.csv", png="out.png"))
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert len(rows) == 72 and all(row["id"].startswith(f"train/{row['clean']}/") for row in rows)
    assert result["realised_rate"] == np.mean([row["label"] != row["clean"] for row in rows]) > 0.3
    for selection in (
        select(TrainSettings(**noise)),
        select(TrainSettings(source=split_folder, labels=result["labels"])),
    ):
        assert [selection.dataset.classes[label] for label in selection.train.labels] == [row["label"] for row in rows]
        np.testing.assert_array_equal(selection.test.labels, selection.test.clean)
    assert Image.open("out.png").width > 300
    exported = Path("out.csv").read_text()
    assert sorted(imported(split_folder, exported)[1].splitlines()) == sorted(exported.splitlines())


def test_an_import_reads_the_same_in_every_form(split_folder):
    text = (
        "id,label,annotator\ntrain/cat/0.png,Dog,a\ntrain/cat/1.png,2,b\ntrain/dog/0.png,drop,a\ntest/fox/0.png,cat,b\n"
    )
    expected = "id,clean,label,annotator\ntrain/cat/0.png,cat,dog,a\ntrain/cat/1.png,cat,fox,b\n"
    expected += "train/dog/0.png,dog,drop,a\ntest/fox/0.png,fox,cat,b\n"
    for form, content in as_people_save(text).items():
        assert imported(split_folder, content)[1] == expected, form
    selection = select(TrainSettings(source=split_folder, labels="people"))
    assert len(selection.train) == 71 and "train/dog/0.png" not in selection.train.ids
    assert (selection.train.labels != selection.train.clean).sum() == 2
    assert selection.test[selection.test.ids == "test/fox/0.png"].labels == [0]


@pytest.mark.parametrize("given", ["given", "label"])
def test_a_blank_decision_keeps_the_given_label(split_folder, given):
    _, exported = imported(split_folder, f"id,{given},decision\ntrain/cat/0.png,fox,\ntrain/cat/1.png,fox,cat\n")
    assert exported == "id,given,label\ntrain/cat/0.png,cat,fox\ntrain/cat/1.png,cat,cat\n"


def test_numeric_class_names_are_names_and_odd_ones_stay_text(tmp_path):
    source = write_classes(tmp_path / "digits", ["01", "10", "2", "=1+1"], 2)
    _, exported = imported(source, "id,worst\n01/0.png,2\n01/1.png,1\n2/0.png,=1+1\n", column="WORST")
    assert sorted(exported.splitlines()[1:]) == ["01/0.png,01,2", "01/1.png,01,01", "2/0.png,2,'=1+1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\ntrain/cat/0.png,wolf\n", "line 2: 'wolf' is not a class"),
        ("id,label\ntrain/cat/0.png,3\n", "index from 0 to 2"),
        ("id,label\nabsent.png,cat\n", "no image 'absent.png'"),
        ("id,label\ntrain/cat/0.png,dog\ntrain/cat/0.png,fox\n", "lines 2 and 3"),
        ("id,clean,label\ntrain/cat/0.png,dog,dog\n", "another order"),
        ("id,worst,best\ntrain/cat/0.png,dog,dog\n", "id,worst,best"),
    ],
)
def test_import_mistakes(split_folder, text, message):
    with pytest.raises(UserError, match=message):
        imported(split_folder, text)


def test_two_files_of_one_name_make_two_sets(split_folder, tmp_path):
    names = set()
    for person, label in (("a", "dog"), ("b", "fox")):
        (tmp_path / person).mkdir()
        (tmp_path / person / "labels.csv").write_text(f"id,label\ntrain/cat/0.png,{label}\n")
        names.add(api.make_labels(LabelSettings(source=split_folder, import_csv=f"{person}/labels.csv"))["labels"])
    assert len(names) == 2


def test_fractions_are_stratified_seeded_nested_and_apart_from_validation(split_folder):
    def chosen(**settings):
        return select(TrainSettings(source=split_folder, **settings))

    quarter, half = chosen(train_fraction=0.25).train, chosen(train_fraction=0.5).train
    assert np.bincount(quarter.labels).tolist() == [6, 6, 6] and set(quarter.ids) < set(half.ids)
    assert set(chosen(train_fraction=0.25, seed=1).train.ids) != set(quarter.ids)
    assert set(chosen(train_fraction=0.25, noise="uniform", noise_rate=0.5).train.ids) == set(quarter.ids)
    tuning = chosen(validation_fraction=0.25)
    assert (len(tuning.train), len(tuning.validation)) == (54, 18) and not set(tuning.train.ids) & set(
        tuning.validation.ids
    )
