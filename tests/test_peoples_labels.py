"""People's labels follow the picture, and are never lost."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, picture, save, shown, tick, write_cifar10, write_classes, write_lines
from PIL import Image

from tfnoise import api
from tfnoise.api import LabelSettings, UserError
from tfnoise.data.people.past import note_audit


def decide(source, *lines, file="fixes.csv", header="id,label", **settings):
    tick()
    write_lines(file, header, *lines)
    tick()
    return api.make_labels(LabelSettings(source=source, import_csv=file, **settings))


def changes(source, name="fixes", **settings):
    """The images whose label the set changes. One that it drops has None."""
    given, decided = shown(source, **settings), shown(source, name, **settings)
    return {image: decided.get(image) for image in given if decided.get(image) != given[image]}


def swap(one, other):
    one.rename(spare := one.with_suffix(".spare"))
    other.rename(one)
    spare.rename(other)


@pytest.fixture
def decided(folder):
    decide(folder, "cat/0.png,dog", "cat/1.png,drop")
    return folder


BOTH = {"cat/0.png": "dog", "cat/1.png": None}


def test_a_photo_is_added_and_another_deleted_and_brought_back(decided, capsys):
    save(picture(99), decided / "cat" / "new.png")
    assert changes(decided) == BOTH
    (decided / "cat" / "0.png").rename("aside.png")
    assert api.make_labels(LabelSettings(source=decided, import_csv="fixes.csv"))["absent"] == 1
    decide(decided, "cat/0.png,dog", "cat/1.png,drop", "dog/0.png,fox")
    assert changes(decided) == {"cat/1.png": None, "dog/0.png": "fox"} and "cat/0.png" in capsys.readouterr().err
    Path("aside.png").rename(decided / "cat" / "back.png")
    assert changes(decided) == {"cat/back.png": "dog", "cat/1.png": None, "dog/0.png": "fox"}


def test_files_of_one_size_and_age_swap_names(tmp_path):
    source = write_classes(tmp_path / "s", extension="bmp")
    for path in source.glob("*/*"):
        os.utime(path, (1e9, 1e9))
    decide(source, "cat/0.bmp,dog")
    swap(source / "cat" / "0.bmp", source / "cat" / "5.bmp")
    assert changes(source) == {"cat/5.bmp": "dog"}
    decide(source, "cat/0.bmp,dog", "cat/2.bmp,fox")
    assert changes(source) == {"cat/5.bmp": "dog", "cat/2.bmp": "fox"}


@pytest.mark.parametrize("is_written_first", [True, False])
def test_a_table_means_the_pictures_of_its_own_time(folder, is_written_first):
    shown(folder)
    steps = [
        lambda: write_lines("fixes.csv", "id,label", "cat/0.png,dog"),
        lambda: swap(folder / "cat/0.png", folder / "cat/5.png"),
    ]
    for step in steps if is_written_first else steps[::-1]:
        tick()
        step()
    api.make_labels(LabelSettings(source=folder, import_csv="fixes.csv"))
    assert changes(folder) == {"cat/5.png" if is_written_first else "cat/0.png": "dog"}


@pytest.mark.parametrize("is_from_the_page", [True, False])
def test_a_review_that_is_finished_after_a_rename_means_the_audited_pictures(folder, is_from_the_page):
    dataset = api.open_dataset(folder)
    version, scores = dataset.version, np.where(dataset.examples.ids == "cat/0.png", 0.98765432, 0.1)
    note_audit(dataset, dataset.examples.ids, scores)
    swap(folder / "cat/0.png", folder / "cat/5.png")
    if is_from_the_page:
        decide(folder, f"cat/0.png,cat,dog,v{version}", header="id,given,decision,dataset_version")
    else:
        decide(folder, "cat/0.png;cat;dog;0,987654;dog", header="id;given;suggested;score;decision")
    assert changes(folder) == {"cat/5.png": "dog"}


def test_a_picture_saved_again_or_baked_at_another_size_keeps_its_label(decided):
    Image.open(decided / "cat" / "0.png").save(decided / "cat" / "again.jpg", quality=95, subsampling=0)
    (decided / "cat" / "0.png").unlink()
    assert changes(decided) == changes(decided, image_size=24) == {"cat/again.jpg": "dog", "cat/1.png": None}


def test_another_picture_under_an_old_name_gets_nothing(decided):
    save(picture(99, tint=0), decided / "cat" / "0.png")
    assert changes(decided) == {"cat/1.png": None}


def test_copies_share_a_new_label_but_one_may_be_dropped_alone(folder):
    for number in (0, 1):
        shutil.copy(folder / "cat" / f"{number}.png", folder / "cat" / f"twin{number}.png")
    decide(folder, "cat/0.png,dog", "cat/1.png,drop")
    assert changes(folder) == BOTH | {"cat/twin0.png": "dog"}
    (folder / "cat" / "1.png").unlink()
    (folder / "cat" / "twin1.png").rename(folder / "cat" / "kept.png")
    assert changes(folder) == {"cat/0.png": "dog", "cat/twin0.png": "dog"}


@pytest.mark.parametrize("kind", ["a correction", "with clean labels", "every training image"])
def test_only_a_correction_reaches_a_copy_among_the_test_images(tmp_path, kind):
    source = tmp_path / "shapes"
    write_classes(source / "train", each=4)
    write_classes(source / "test", each=2, seed=1)
    shutil.copy(source / "train" / "cat" / "0.png", source / "test" / "cat" / "twin.png")
    lines = ["id,label,clean", "train/cat/0.png,dog,cat"] if "clean" in kind else ["id,label", "train/cat/0.png,dog"]
    if "every" in kind:
        lines += [
            f"{image},{image.split('/')[1]}" for image in api.open_dataset(source).train.ids if "cat/0" not in image
        ]
    Path("fixes.csv").write_text("\n".join(lines))
    api.make_labels(source, import_csv="fixes.csv")
    assert changes(source) == {"train/cat/0.png": "dog"} | (
        {"test/cat/twin.png": "dog"} if "correction" in kind else {}
    )


def test_a_copied_folder_has_the_sets_and_a_stranger_has_none(decided):
    shutil.copytree(decided, "copy/shapes")
    Path("copy/shapes/cat/0.png").rename("copy/shapes/cat/a.png")
    assert changes("copy/shapes") == {"cat/a.png": "dog", "cat/1.png": None}
    with pytest.raises(UserError, match="no label set 'fixes'"):
        shown(write_classes(Path("other/shapes"), seed=3), "fixes")
    decide("other/shapes", "cat/0.png,fox")
    assert changes("other/shapes") == {"cat/0.png": "fox"} and changes(decided) == BOTH


@pytest.mark.parametrize("harm", ["manifest", "all manifests", "dataset"])
def test_a_set_outlives_its_dataset(decided, tmp_path, harm):
    dataset = tmp_path / "data" / "shapes"
    for path in dataset.glob("manifest.json" if harm == "manifest" else "**/manifest.json"):
        path.write_text("{")
    if harm == "dataset":
        shutil.rmtree(dataset)
    assert changes(decided) == BOTH


@pytest.mark.parametrize("is_in_the_cache", [False, True])
def test_by_default_nothing_of_peoples_lies_in_the_cache_or_the_source(folder, tmp_path, monkeypatch, is_in_the_cache):
    monkeypatch.delenv("TFNOISE_DATA_DIR")
    files = set(folder.rglob("*"))
    decide(
        folder, "cat/0.png,dog", "cat/1.png,drop", data_dir=tmp_path / "cache" / "tfnoise" if is_in_the_cache else None
    )
    Path("fixes.csv").unlink()
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert changes(folder) == BOTH and set(folder.rglob("*")) == files


def test_a_second_file_adds_to_the_set_and_every_state_can_be_had(decided, capsys):
    result = decide(decided, "cat/0.png,fox", "dog/0.png,cat")
    assert "1 decisions are new, 1 replace earlier ones, and 1 earlier ones are kept" in capsys.readouterr().err
    assert [(one["labels"], one["decisions"]) for one in result["states"]] == [("fixes@1", 2), ("fixes@2", 3)]
    assert changes(decided) == {"cat/0.png": "fox", "cat/1.png": None, "dog/0.png": "cat"}
    assert changes(decided, "fixes@1") == BOTH
    with pytest.raises(UserError, match="no state 3"):
        changes(decided, "fixes@3")


def test_an_edit_to_the_file_is_taken_in_and_a_bad_one_loses_nothing(decided, capsys):
    write_lines("fixes.csv", "id,label", "cat/0.png,wolf", "cat/1.png,drop")
    assert changes(decided) == BOTH and "'wolf' is not a class" in capsys.readouterr().err
    write_lines("fixes.csv", "id,label", "cat/0.png,fox", "cat/1.png,drop")
    assert changes(decided) == BOTH | {"cat/0.png": "fox"} and "fixes.csv has changed" in capsys.readouterr().err


def test_of_a_decision_and_an_edit_to_the_source_the_later_wins(folder, capsys):
    def edit(**labels):
        tick()
        lines = (f"{name}/{i}.png,{labels.get(f'{name}{i}', name)}" for name in CLASSES for i in range(12))
        return write_lines(folder / "labels.csv", "path,label", *lines)

    review = ["cat/0.png,cat,dog", "cat/1.png,cat,", "cat/2.png,cat,dog"]
    decide(edit(), *review, header="id,given,decision")
    table = edit(cat0="fox", cat1="fox")
    assert (
        changes(table) == {"cat/2.png": "dog"} and "later edits of the source (1): cat/0.png" in capsys.readouterr().err
    )
    decide(table, *review, "cat/3.png,cat,fox", header="id,given,decision")
    assert changes(table) == changes(edit()) == {"cat/2.png": "dog", "cat/3.png": "fox"}
    decide(edit(cat0="fox", cat1="fox"), *review, file="late.csv", header="id,given,decision")
    assert changes(table, "late") == {"cat/0.png": "dog", "cat/2.png": "dog"}


def test_a_class_under_a_new_name_keeps_its_decisions(decided):
    for old, new in (("cat", "kitten"), ("dog", "puppy")):
        (decided / old).rename(decided / new)
    assert changes(decided) == {"kitten/0.png": "puppy", "kitten/1.png": None}


def test_two_classes_swap_names(decided):
    swap(decided / "cat", decided / "dog")
    assert changes(decided) == {"dog/0.png": "cat", "dog/1.png": None}
    decide(decided, "fox/0.png,dog")
    assert changes(decided) == {"dog/0.png": "cat", "dog/1.png": None, "fox/0.png": "dog"}


def test_a_project_is_moved_and_the_work_goes_on(decided):
    moved = decided.rename("moved")
    write_lines("fixes.csv", "id,label", "cat/0.png,dog", "cat/1.png,drop", "cat/2.png,fox")
    assert changes(moved) == BOTH | {"cat/2.png": "fox"}
    Path("fixes.csv").unlink()
    (moved / "fox").rename(moved / "vixen")
    lines = ["cat/0.png,dog", "cat/1.png,drop", "cat/2.png,fox", "fox/0.png,cat"]
    assert decide(moved, *lines, file="there/fixes.csv")["labels"] == "fixes"
    assert changes(moved) == BOTH | {"cat/2.png": "vixen", "vixen/0.png": "cat"}


def test_a_class_called_drop(tmp_path):
    source = write_classes(tmp_path / "s", ["drop", "splash"], 4)
    with pytest.raises(UserError, match=r"line 2: 'drop' could mean.*class:drop or !drop"):
        decide(source, "splash/0.png,drop", header="id,decision")
    decide(source, "splash/0.png,class:drop", "splash/1.png,!drop", header="id,decision", csv="again.csv")
    api.make_labels(LabelSettings(source=source, import_csv="again.csv"))
    assert changes(source) == changes(source, "again") == {"splash/0.png": "drop", "splash/1.png": None}


def test_labels_in_another_order_are_refused_and_rates_are_of_the_training_labels(tmp_path):
    _, labels = write_cifar10(tmp_path / "cifar", each=100)
    shuffled = [f"{row},{label}" for row, label in enumerate(np.random.default_rng(0).permutation(labels[:500]))]
    with pytest.raises(UserError, match=r"another order.*--trust_order"):
        decide("cifar", *shuffled)
    assert decide("cifar", *shuffled, trust_order=True)["realised_rate"] > 0.8
    noisy = [f"{row},{(label + (row % 5 < 3)) % 10}" for row, label in enumerate(labels[:500])]
    assert decide("cifar", *noisy, f"test/0,{(labels[500] + 1) % 10}", file="a.csv")["realised_rate"] == 0.6
    official = [f"{row},{label},{(label + (row < 50)) % 10}" for row, label in enumerate(labels[:500])]
    result = decide("cifar", *official, file="b.csv", header="id,clean_label,worse_label", column="worse_label")
    assert result["realised_rate"] == 0.1


def test_numbers_that_could_count_the_classes_in_two_ways_are_refused(tmp_path):
    names = list(map(str, range(12)))
    source, matrix = write_classes(tmp_path / "s", names, 2), np.roll(np.eye(12), 1, axis=1)
    np.save("m.npy", matrix)
    np.savetxt("m.csv", matrix, delimiter=",")
    for name in ("m.npy", "m.csv"):
        with pytest.raises(UserError, match="does not name its classes"):
            shown(source, noise="matrix", matrix=name)
    np.savetxt("m.csv", matrix, delimiter=",", header=",".join(names), comments="")
    assert shown(source, noise="matrix", matrix="m.csv", test_fraction=0)["9/0.png"] == "10"
    with pytest.raises(UserError, match="Write its name"):
        decide(write_classes(tmp_path / "t", [f"c{name}" for name in names], 1), "c0/0.png,2")
