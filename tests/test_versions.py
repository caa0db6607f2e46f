"""A version of a dataset never changes."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import (
    TINY,
    assert_same_weights,
    picture,
    result_of,
    save,
    start,
    stopped,
    write_classes,
    write_lines,
)
from PIL import Image

from tfnoise import api
from tfnoise.api import DataSettings, LabelSettings, PredictSettings, PruneSettings, TrainSettings, UserError
from tfnoise.data import encoding, shards
from tfnoise.data.pruning import claim
from tfnoise.data.selection import select
from tfnoise.runtime.backend import tf
from tfnoise.storage.feature_cache import add_features, cache_for, read_features
from tfnoise.storage.files import write_json
from tfnoise.studies.jobs import Planner
from tfnoise.training.loop import Loop

SHORT = TINY | {"steps": 4, "checkpoint_seconds": 0}


def opened(source=None, **settings):
    return api.open_dataset(DataSettings(source=source, **settings))


def test_only_what_changed_is_decoded_or_written_and_the_result_is_that_of_a_first_bake(folder, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 4000)
    old = opened(folder)
    pixels = old.train.pixels()
    save(picture(99), folder / "fox" / "new.png")
    (folder / "cat" / "0.png").rename(folder / "dog" / "moved.png")
    (folder / "cat" / "1.png").unlink()
    (folder / "dog" / "0.png").touch()
    with mock.patch.object(encoding, "view", wraps=encoding.view) as decoded:
        new = opened(folder)
    assert decoded.call_count == 1 and new.fingerprint == opened(folder, dataset="fresh").fingerprint
    np.testing.assert_array_equal(new.examples.pixels(), opened(dataset="fresh").examples.pixels())
    np.testing.assert_array_equal(old.train.pixels(), pixels)
    assert sum(one.samefile(other) for one in old.train.shards for other in new.train.shards) >= 3
    records = tf.data.TFRecordDataset([str(path) for path in new.folder.glob("train-*.tfrecord")])
    ids = [
        tf.train.Example.FromString(one.numpy()).features.feature["id"].bytes_list.value[0].decode() for one in records
    ]
    assert sorted(ids) == sorted(new.train.ids)


def test_a_damaged_shard_is_never_carried_into_a_new_version(folder):
    shard = opened(folder).train.shards[0]
    shard.write_bytes(shard.read_bytes()[:2000] + bytes(500) + shard.read_bytes()[2500:])
    save(picture(99), folder / "fox" / "new.png")
    assert opened(folder).fingerprint == opened(folder, dataset="fresh").fingerprint


def test_the_splits_seed_is_kept_until_another_is_given(folder):
    first, seeded = (api.bake_images(DataSettings(source=folder, **seed))["version"] for seed in ({}, {"seed": 3}))
    assert first != seeded == api.bake_images(DataSettings(source=folder))["version"]
    assert result_of(start("images", f"--source={folder}", "--seed=0", "--json"))["version"] == first


def test_a_picture_stays_on_its_side_when_saved_again_or_joined_by_a_larger_copy(tmp_path):
    source = write_classes(tmp_path / "s", size=(32, 32))
    before = {name.removesuffix(".png") for name in opened(source).test.ids}
    for path in list(source.glob("*/*.png")):
        Image.open(path).resize((36, 36)).save(path.with_suffix(".jpg"), quality=95)
        path.unlink()
    assert {name.removesuffix(".jpg") for name in opened(source).test.ids} == before


def test_a_run_goes_on_through_a_new_bake_and_resumes_on_its_own_images_and_labels(folder, capsys):
    write_lines("mine.csv", "id,label", *(f"cat/{i}.png,dog" for i in range(4)))
    api.make_labels(LabelSettings(source=folder, import_csv="mine.csv"))
    settings, save_state = SHORT | {"source": folder, "labels": "mine"}, Loop._save
    unbroken = api.train(TrainSettings(**settings, run_dir="unbroken"))

    def changing(loop, progress, seconds):
        save(picture([9, progress.step]), folder / "cat" / f"new{progress.step}.png")
        write_lines("mine.csv", "id,label", f"dog/{progress.step}.png,drop")
        api.make_labels(LabelSettings(source=folder, import_csv="mine.csv"))
        api.prune(PruneSettings())
        return save_state(loop, progress, seconds)

    with mock.patch.object(Loop, "_save", changing), stopped(Loop, "_save", after=2):
        api.train(TrainSettings(**settings))
    resumed = api.train(TrainSettings(**settings))
    assert resumed["resumed_from_step"] == 2 and "keeps version" in capsys.readouterr().err
    assert_same_weights("unbroken", resumed["run_dir"])
    assert api.predict(PredictSettings(model_dir="unbroken"))["accuracy"] == unbroken["test_accuracy"]
    assert select(TrainSettings(**settings)).dataset.version != resumed["version"]


def test_pruning_frees_only_the_versions_that_no_run_uses(folder, tmp_path, monkeypatch):
    versions = []
    for number in range(5):
        save(picture([9, number]), folder / "cat" / f"new{number}.png")
        versions.append(opened(folder))
    for name, version in zip(("kept", "moved", "deleted"), versions, strict=False):
        write_json(tmp_path / name / "run.json", {"dataset": {"fingerprint": version.fingerprint}})
        claim(version, tmp_path / name)
    Path("moved").rename("elsewhere")
    shutil.rmtree("deleted")
    add_features(cache := cache_for(versions[0].folder.parent) / "model", np.arange(2), {"last": np.eye(2)})
    monkeypatch.chdir(folder)
    size = sum(path.stat().st_size for version in versions[2:4] for path in version.examples.shards)
    for dry_run in (True, False):
        result = api.prune(PruneSettings(dry_run=dry_run))
        assert set(result["freed"]) == {f"shapes@{one.version}" for one in versions[2:4]} and result["bytes"] == size
    assert [one.is_freed for one in versions] == [False, False, True, True, False]
    assert len(read_features(cache, np.arange(2), ["last"])) == 2
    assert opened(dataset=f"shapes@{versions[1].version}").fingerprint == versions[1].fingerprint
    with pytest.raises(UserError, match=f"no version {versions[2].version}"):
        opened(dataset=f"shapes@{versions[2].version}")


def test_a_studys_jobs_name_their_version_and_state(folder, tmp_path):
    write_lines("mine.csv", "id,label", "cat/0.png,dog")
    api.make_labels(LabelSettings(source=folder, import_csv="mine.csv"))
    words = Planner(tmp_path).run(TrainSettings(source=folder, labels="mine")).words
    assert {f"--dataset=shapes@{opened(folder).version}", "--labels=mine@1"} <= set(words)
