import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, picture, result_of, save, start, write_classes

from tfnoise import api
from tfnoise.api import DataSettings, LabelSettings, PredictSettings, TargetSettings, TrainSettings, UserError
from tfnoise.data.selection import select
from tfnoise.storage.files import FORMAT_VERSION

DIE_WHILE_BAKING = """
import os
from tfnoise.data.shards import ShardWriter
add = ShardWriter.add
ShardWriter.add = lambda self, image, *rest: os._exit(9) if image.startswith("dog") else add(self, image, *rest)
"""


def test_a_killed_bake_leaves_nothing_whole_and_two_reruns_at_once_succeed(folder, tmp_path):
    assert start("images", f"--source={folder}", prelude=DIE_WHILE_BAKING).wait() == 9
    assert not list((tmp_path / "data").glob("[!.]*"))
    first, second = (result_of(one) for one in [start("images", f"--source={folder}", "--json") for _ in range(2)])
    assert first == second and sum(first["splits"].values()) == 36
    assert not list((tmp_path / "data").glob("*.partial"))


def test_a_full_disk_keeps_the_old_dataset(folder, monkeypatch):
    old = api.open_dataset(DataSettings(source=folder))
    save(picture(99), folder / "cat" / "new.png")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(np, "savez_compressed", full)
        with pytest.raises(OSError, match="No space"):
            api.bake_images(DataSettings(source=folder))
    assert old.damaged_files == []
    assert sum(api.bake_images(DataSettings(source=folder))["splits"].values()) == 37


def test_a_swap_killed_half_way_is_undone(folder):
    dataset = api.open_dataset(DataSettings(source=folder))
    dataset.folder.rename(dataset.folder.with_name(f".{dataset.name}.old"))
    shutil.rmtree(folder)
    assert api.open_dataset(DataSettings(dataset=dataset.name)).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_a_damaged_shard_is_named_before_training_and_baking_mends_it(folder, tmp_path, damage):
    shard = api.open_dataset(DataSettings(source=folder)).train.shards[0]
    content = bytearray(shard.read_bytes())
    content[-100] ^= 1
    shard.unlink() if damage == "delete" else shard.write_bytes(content if damage == "flip" else content[:900])
    with pytest.raises(UserError, match=shard.name):
        api.train(TrainSettings(dataset="shapes", **TINY))
    assert not (tmp_path / "runs").exists()
    api.bake_images(DataSettings(dataset="shapes"))
    assert api.open_dataset(DataSettings(dataset="shapes")).damaged_files == []


def test_an_edited_source_is_noticed_even_by_name_alone(folder, capsys):
    before = api.open_dataset(DataSettings(source=folder))
    labels = api.make_labels(LabelSettings(source=folder, noise="uniform", noise_rate=0.5))["labels"]
    (folder / "cat" / "0.png").rename(folder / "dog" / "was a cat.png")
    after = api.open_dataset(DataSettings(dataset="shapes"))
    assert "Baking shapes again" in capsys.readouterr().err
    assert after.fingerprint != before.fingerprint and "dog/was a cat.png" in [*after.train.ids, *after.test.ids]
    stored = select(TrainSettings(dataset="shapes", labels=labels)).train
    drawn = select(TrainSettings(dataset="shapes", noise="uniform", noise_rate=0.5)).train
    assert stored.labels.tolist() == drawn.labels.tolist() and stored.ids.tolist() == after.train.ids.tolist()


def test_an_unchanged_source_is_not_baked_again_even_if_moved_or_gone(folder, tmp_path, monkeypatch):
    api.open_dataset(DataSettings(source=folder))
    monkeypatch.setattr("tfnoise.data.versions.bake", lambda *_: pytest.fail("baked again"))
    (tmp_path / "elsewhere").mkdir()
    moved = folder.rename(tmp_path / "elsewhere" / folder.name)
    assert api.open_dataset(DataSettings(source=moved)).name == "shapes"
    shutil.rmtree(moved)
    assert len(api.open_dataset(DataSettings(dataset="shapes")).train) > 0


def test_another_source_or_a_users_folder_is_never_overwritten(folder, tmp_path):
    twin = write_classes(tmp_path / "other" / "shapes", seed=5)
    first, second = (api.open_dataset(DataSettings(source=source)) for source in (folder, twin))
    assert first.name != second.name and first.damaged_files == []
    with pytest.raises(UserError, match="was baked from"):
        api.open_dataset(DataSettings(source=twin, dataset=first.name))
    assert api.open_dataset(DataSettings(source=folder, data_dir=tmp_path)).name != "shapes"
    with pytest.raises(UserError, match="is not a baked dataset"):
        api.open_dataset(DataSettings(source=folder, data_dir=tmp_path, dataset="shapes"))
    assert len(list(folder.glob("*/*.png"))) == 36


def test_only_baking_replaces_a_dataset_by_another_size(folder):
    api.bake_images(DataSettings(source=folder))
    with pytest.raises(UserError, match="another --image_size"):
        api.train(TrainSettings(dataset="shapes", image_size=8))
    assert api.bake_images(DataSettings(dataset="shapes", image_size=8))["resize"]["height"] == 8


def test_a_damaged_codebook_or_label_set_is_named(folder, tmp_path):
    settings = TargetSettings(source=folder, target="Crypt_Gs2")
    api.make_targets(settings)
    labels = api.make_labels(LabelSettings(source=folder, noise="uniform", noise_rate=0.5))["labels"]
    for path in (tmp_path / "data" / "shapes").glob("*/*.tfrecord"):
        path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"Crypt_Gs2-.*damaged"):
        api.make_targets(settings)
    with pytest.raises(UserError, match=f"{labels}.*damaged"):
        api.train(TrainSettings(source=folder, labels=labels))


def test_a_newer_format_is_refused(folder):
    manifest = api.open_dataset(DataSettings(source=folder)).folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade tfnoise"):
        api.open_dataset(DataSettings(source=folder))


def test_what_format_1_stored_still_opens(tmp_path, monkeypatch):
    """Never make these files again: they stand for what users have on disk."""
    shutil.copytree(ROOT / "tests" / "format1", tmp_path, dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text())
    monkeypatch.setattr("tfnoise.data.codebooks._make", lambda *_: pytest.fail("the stored codebook was passed over"))
    assert api.make_labels(LabelSettings(dataset="tints", labels="mine", csv="out.csv"))["dropped"] == 1
    assert Path("out.csv").read_text() == expected["labels"]
    api.make_targets(TargetSettings(dataset="tints", labels="mine", target="Crypt_Gs2", npy="out.npy"))
    assert np.load("out.npy")[:, 0, :4, 0].tolist() == expected["codebook"]
    model = api.load_model(PredictSettings(model_dir="run"))
    scores = model.scores(api.open_dataset(DataSettings(dataset="tints")).test.pixels() / np.float32(255))
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-3)
