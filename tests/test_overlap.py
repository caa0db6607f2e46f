"""No model is scored on what it trained on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, TINY, picture, save, write_cifar10, write_classes, write_lines
from PIL import Image

from tfnoise import api
from tfnoise.api import (
    AttackSettings,
    AuditSettings,
    DataSettings,
    LabelSettings,
    PredictSettings,
    TrainSettings,
    TransferSettings,
)
from tfnoise.data.encoding import encode
from tfnoise.data.images import ResizeRule
from tfnoise.data.overlap import seen_by
from tfnoise.data.pictures import Pictures
from tfnoise.data.selection import select
from tfnoise.probes.audit import judges


@pytest.fixture
def run(finished_runs):
    return finished_runs["Category"]["run_dir"]


@pytest.fixture
def again(split_folder, tmp_path):
    """The run's 72 training and 21 test pictures in one folder: saved as JPEG, mirrored or enlarged."""
    for number, path in enumerate(sorted(split_folder.glob("*/*/*.png"))):
        image = Image.open(path)
        image = [image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), image.resize((24, 24))][number % 3]
        save(image, tmp_path / "again" / path.parent.name / f"{path.parts[-3]}-{path.stem}.jpg", quality=90)
    return tmp_path / "again"


def test_predict_attack_and_transfer_leave_out_the_pictures_that_it_saw(run, again, capsys):
    data = {"source": again, "test_fraction": 0.5}
    ids = api.open_dataset(DataSettings(**data)).test.ids
    expected = sum("test-" in name for name in ids), sum("train-" in name for name in ids)
    for model in (run, f"{run}/saved_model"):
        scored = api.predict(PredictSettings(model_dir=model, **data))
        assert (scored["images"], scored["left_out"]) == expected
        assert f"Left out {expected[1]} of the {len(ids)} test images" in capsys.readouterr().err
    attacked = api.attack(AttackSettings(model_dir=run, **data, attack="fgsm", out_dir="out"))
    assert (attacked["images"], attacked["left_out"]) == expected

    shutil.copytree(run, "first")
    metrics = api.transfer(
        TransferSettings(model_dir="first", **data, steps=2, learning_rate=1e-3, validation_fraction=0.3)
    )
    assert (metrics["test_images"], metrics["left_out"]) == expected
    shutil.rmtree("first")
    scored = api.predict(PredictSettings(model_dir=metrics["run_dir"]))
    assert (scored["images"], scored["accuracy"]) == (expected[0], metrics["test_accuracy"])
    by_backbone = seen_by(Path(metrics["run_dir"])).by_backbone
    assert len(by_backbone.pictures) == 72


def test_a_judge_is_known_by_its_pictures_and_not_by_its_classes(run, again):
    for name in CLASSES:
        (again / name).rename(again / f"my {name}")
    strangers = write_classes(Path("strangers"), seed=8)
    found = [
        judges._why_biased(api.load_model(run), api.open_dataset(DataSettings(source=one)), AuditSettings())
        for one in (again, strangers)
    ]
    assert "memorised" in found[0] and found[1] is None


def test_a_sources_own_split_is_scored_whole_unless_the_model_saw_it_elsewhere(run, split_folder, capsys):
    source = shutil.copytree(split_folder, Path("s"))
    shutil.copy(source / "train/cat/0.png", source / "test/cat/copy.png")
    (source / "train/cat/1.png").rename(source / "test/cat/moved.png")
    scored = api.predict(PredictSettings(model_dir=run, source=source))
    assert (scored["images"], scored["left_out"]) == (
        22,
        1,
    ) and "among the training images: 1." in capsys.readouterr().err


def test_mirrored_copies_stay_on_one_side_and_are_no_conflict(tmp_path):
    for number in range(30):
        save(picture(number), tmp_path / "s" / "a" / f"{number}.png")
        save(picture(number).transpose(Image.Transpose.FLIP_LEFT_RIGHT), tmp_path / "s" / "b" / f"{number}.png")
    selection = select(TrainSettings(source="s", test_fraction=0.4, validation_fraction=0.4))
    parts = [{name[2:] for name in part.ids} for part in (selection.train, selection.validation, selection.test)]
    assert all(parts) and sum(map(len, parts)) == 30 and not selection.dataset.manifest["conflicting_labels"]


def test_array_sources_get_the_copy_check(tmp_path):
    write_cifar10(tmp_path / "cifar")
    train, test = (
        np.fromfile(f"cifar/{name}.bin", np.uint8).reshape(20, -1) for name in ("data_batch_1", "test_batch")
    )
    test[3], test[4, 1:] = train[7], train[8, 1:].reshape(3, 32, 32)[..., ::-1].ravel()
    test.tofile("cifar/test_batch.bin")
    result = api.bake_images(DataSettings(source="cifar"))
    assert result["in_both_splits"] == [["7", "test/3"], ["8", "test/4"]] and result["splits"]["test"] == 20


def test_a_run_has_one_accuracy(split_folder):
    write_lines("mine.csv", "id,label", *(f"test/cat/{i}.png,dog" for i in range(5)), "test/dog/0.png,drop")
    api.make_labels(LabelSettings(source=split_folder, import_csv="mine.csv"))
    metrics = api.train(TrainSettings(source=split_folder, labels="mine", **TINY | {"epochs": 6}, run_dir="run"))
    shutil.rmtree("data/@labels")
    for data in ({}, {"source": split_folder}):
        scored = api.predict(PredictSettings(model_dir="run", **data))
        assert (scored["accuracy"], scored["images"]) == (metrics["test_accuracy"], 20)
    assert api.predict(PredictSettings(model_dir="run", labels="none"))["accuracy"] > metrics["test_accuracy"] + 0.1


@pytest.mark.parametrize("size", [(201, 153), (267, 256)])
def test_a_photo_is_known_at_any_size_that_it_was_baked_at(size):
    photo = picture(0, size)
    photo.paste("white", (size[0] - 2, 0, size[0], size[1] // 2))  # an edge that JPEG's draft would smear
    files = [save(photo, Path(f"{quality}.jpg"), quality=quality) for quality in (95, 60)]
    small, large = (encode(str(file), ResizeRule.square(side)) for file, side in zip(files, (16, 224), strict=True))
    assert Pictures.of([(1, 1)], [small.signature]).among(Pictures.of([(2, 2)], [large.signature])).all()


def test_a_runs_classes_can_be_renamed(run, split_folder):
    source = shutil.copytree(split_folder, Path("s"))
    for split in ("train", "test"):
        (source / split / "cat").rename(source / split / "kitten")
    assert api.predict(run, source=source, classes=["kitten", "dog", "fox"])["accuracy"] == api.predict(run)["accuracy"]
