import os
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
from helpers import CIFAR10, CLASSES, as_people_save, picture, save, write_cifar10, write_classes

from tfnoise.api import DataSettings, TrainSettings, UserError, bake_images, open_dataset
from tfnoise.data.selection import select
from tfnoise.runtime.backend import tf


def baked(source, **settings):
    return open_dataset(DataSettings(source=source, **settings))


def listing(dataset):
    """Each id's split, class and pixels."""
    return {
        name: (split, dataset.classes[label], pixels.tobytes())
        for split, examples in (("train", dataset.train), ("test", dataset.test))
        for name, label, pixels in zip(examples.ids, examples.labels, examples.pixels(), strict=True)
    }


def table_of(folder):
    return "path,label\n" + "".join(
        f"{path.parent.name}/{path.name},{path.parent.name}\n" for path in folder.glob("*/*.png")
    )


def test_shards_are_plain_tfrecords_that_agree_with_the_index(folder, monkeypatch):
    monkeypatch.setattr("tfnoise.data.shards.SHARD_BYTES", 4000)
    train = baked(folder).train
    assert len(train.shards) > 3
    records = [
        tf.train.Example.FromString(raw.numpy()).features.feature
        for raw in tf.data.TFRecordDataset(list(map(str, train.shards)))
    ]
    assert [record["id"].bytes_list.value[0].decode() for record in records] == list(train.ids)
    assert [record["label"].int64_list.value[0] for record in records] == list(train.labels)
    assert [record["image"].bytes_list.value[0] for record in records] == train.stored()


def test_clutter_is_neither_class_nor_image_and_is_counted(folder):
    for name in (".ipynb_checkpoints/a.png", "__MACOSX/cat/._0.png", "cat/._a.png", "cat/.ipynb_checkpoints/0.png"):
        save(picture(9), folder / name)
    for name in (".DS_Store", "cat/Thumbs.db", "notes.txt", "dog/more.TXT"):
        (folder / name).write_text("x")
    result = bake_images(DataSettings(source=folder))
    assert result["classes"] == list(CLASSES)
    assert sum(result["splits"].values()) == 36
    assert result["ignored"] == {".db": 1, ".ds_store": 1, ".png": 4, ".txt": 2}


def test_odd_names_and_a_class_called_train(tmp_path):
    names = ["=1+1", "cafe\u0301 au lait", "train", "猫", *(["<b>"] if os.name != "nt" else [])]
    assert baked(write_classes(tmp_path / "my photos", names, 3)).classes == sorted(
        name.replace("e\u0301", "é") for name in names
    )


def test_all_bad_files_are_named_at_once_and_skipped_only_on_request(folder):
    (folder / "cat" / "cut.jpg").write_bytes(
        save(picture(1, (64, 64)), folder.parent / "whole.jpg").read_bytes()[:-200]
    )
    (folder / "dog" / "empty.png").touch()
    (folder / "fox" / "page.jpg").write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=r"(?s)--skip_bad.*cat/cut.jpg.*dog/empty.png.*fox/page.jpg"):
        baked(folder)
    result = bake_images(DataSettings(source=folder, skip_bad=True))
    assert result["skipped"] == ["cat/cut.jpg", "dog/empty.png", "fox/page.jpg"]
    assert sum(result["splits"].values()) == 36


def test_one_class_map_serves_every_split(tmp_path):
    write_classes(tmp_path / "s" / "Train", each=2)
    write_classes(tmp_path / "s" / "valid", ["Fox"], 2, seed=1)
    dataset = baked(tmp_path / "s")
    assert dataset.test.labels.tolist() == [2, 2]
    write_classes(tmp_path / "s" / "valid", ["wolf"], 1, seed=2)
    with pytest.raises(UserError, match="no training images: wolf"):
        baked(tmp_path / "s")


def test_test_wins_over_val_unless_it_has_no_labels(tmp_path):
    write_classes(tmp_path / "s" / "train", each=2)
    write_classes(tmp_path / "s" / "val", each=1, seed=1)
    save(picture(5), tmp_path / "s" / "test" / "unlabelled.png")
    assert {name.split("/")[0] for name in baked(tmp_path / "s").test.ids} == {"val"}
    write_classes(tmp_path / "s" / "test", each=2, seed=2)
    dataset = baked(tmp_path / "s")
    assert ({name.split("/")[0] for name in dataset.test.ids}, len(dataset.train)) == ({"test"}, 6)


@pytest.mark.parametrize(
    ("train", "test"), [("training_set", "test_set"), ("train", "eval"), ("seg_train/seg_train", "seg_test/seg_test")]
)
def test_other_names_for_splits(tmp_path, train, test):
    write_classes(tmp_path / "s" / train, each=2)
    write_classes(tmp_path / "s" / test, each=1, seed=1)
    (tmp_path / "s" / "test.csv").write_text(f"path,label\n{test}/cat/0.png,cat\n{test}/dog/0.png,dog\n")
    dataset = baked(tmp_path / "s")
    assert (dataset.classes, len(dataset.train), len(dataset.test)) == (list(CLASSES), 6, 3)


def test_unclear_layouts_are_refused(folder, tmp_path):
    for part in ("fit", "check"):
        write_classes(tmp_path / "s" / part, each=1)
    with pytest.raises(UserError, match="could be the classes"):
        baked(tmp_path / "s")
    (folder / "fixes.csv").write_text("path,label\ncat/0.png,dog\ndog/0.png,cat\n")
    with pytest.raises(UserError, match="leaves out 34 of its images"):
        baked(folder)


def test_a_small_defect_tells_views_of_one_scene_apart(tmp_path):
    for index in range(10):
        scene = picture(0, (128, 128), tint=1)
        scene.paste(0, (8 + 11 * index, 40, 16 + 11 * index, 48))
        save(scene, tmp_path / "s" / "defect" / f"{index}.png")
    save(picture(0, (128, 128), tint=1), tmp_path / "s" / "good" / "0.png")
    assert bake_images(DataSettings(source=tmp_path / "s"))["conflicting_labels"] == []


def test_a_zip_from_windows(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        for path in sorted(folder.rglob("*")):
            name = "\\".join(path.relative_to(tmp_path).parts)
            packed.writestr(*((f"{name}\\", b"") if path.is_dir() else (name, path.read_bytes())))
    assert listing(baked(tmp_path / "a.zip")) == listing(baked(folder))


def test_the_split_follows_content_and_seed(tmp_path):
    root = write_classes(tmp_path / "s", each=60)

    def held_out(**settings):
        return {pixels.tobytes() for pixels in baked(root, **settings).test.pixels()}

    before = held_out()
    assert 20 < len(before) < 55
    assert held_out(seed=1) == before  # a run's seed leaves it alone
    for path in list(root.glob("*/*.png")):
        save(picture(0), path.parent / "moved" / f"x{path.name}")
        path.replace(path.parent / "moved" / f"x{path.name}")
    assert held_out() == before
    originals = {pixels for _, _, pixels in listing(baked(root)).values()}
    write_classes(root, each=10, seed=7)
    assert held_out() & originals == before
    bake_images(DataSettings(source=root, seed=1))
    assert held_out() & originals != before


def test_every_class_trains_and_a_tiny_set_has_a_test_image(tmp_path):
    assert set(baked(write_classes(tmp_path / "a", list("abcdefgh"), 1), test_fraction=0.9).train.labels) == set(
        range(8)
    )
    assert len(baked(write_classes(tmp_path / "b", each=2), test_fraction=0.001).test) == 1


def test_copies_share_a_side_and_conflicts_are_reported(tmp_path):
    for index in range(40):
        original = picture(index, (160, 120))
        save(original, tmp_path / "s" / "ab"[index % 2] / f"{index}-large.png")
        save(
            original.resize((64, 48)),
            tmp_path / "s" / "ab"[index % 2 if index else 1] / f"{index}-small.jpg",
            quality=70,
        )
    result = bake_images(DataSettings(source=tmp_path / "s", test_fraction=0.5, dataset="d"))
    dataset = open_dataset(DataSettings(dataset="d"))
    train, test = ({name[2:].split("-")[0] for name in part.ids} for part in (dataset.train, dataset.test))
    assert not train & test and min(len(train), len(test)) > 10
    tuning = select(TrainSettings(dataset="d", validation_fraction=0.5))
    assert set.isdisjoint(
        *({name[2:].split("-")[0] for name in part.ids} for part in (tuning.train, tuning.validation))
    )
    assert result["conflicting_labels"] == [["a/0-large.png", "b/0-small.jpg"]]


def test_worker_processes_give_the_same_dataset(folder, monkeypatch):
    alone = baked(folder, dataset="alone")
    monkeypatch.setattr("tfnoise.data.encoding._FEW_THUMBNAILS", 1)
    monkeypatch.setattr("tfnoise.data.encoding._THUMBNAILS_PER_TASK", 5)
    assert baked(folder, dataset="parallel").fingerprint == alone.fingerprint


def test_a_table_in_any_form_equals_the_folder(folder):
    expected = listing(baked(folder))
    absolute = table_of(folder).replace("\ncat/", "\nC:\\Users\\me\\cat\\").replace("\ndog/", f"\n{folder}/dog/")
    for form, content in (as_people_save(table_of(folder)) | {"absolute": absolute.encode()}).items():
        (folder / "labels.csv").write_bytes(content)
        assert listing(baked(folder / "labels.csv")) == expected, form


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cat/0.png,dog", "listed before with another label"),
        ("cat/absent.png,cat", "cat/absent.png: No such file"),
        (",cat", "no path"),
        ("cat/new.png,Cat", "several ways: Cat, cat"),
    ],
)
def test_table_mistakes(folder, row, message):
    (folder / "labels.csv").write_text(f"{table_of(folder)}{row}\n")
    with pytest.raises(UserError, match=message):
        baked(folder / "labels.csv")


def test_a_table_may_give_the_split(folder):
    (folder / "t.csv").write_text("file,class,split\ncat/0.png,x,train\ndog/0.png,y,Train\ndog/1.png,y,test\n")
    assert baked(folder / "t.csv").test.ids.tolist() == ["dog/1.png"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("with_table", [False, True])
def test_an_archive_equals_its_folder(folder, tmp_path, kind, with_table):
    if with_table:
        (folder / "labels.csv").write_text(table_of(folder).replace(",fox", ",dog"))
    archive = shutil.make_archive(str(tmp_path / "packed"), kind, tmp_path, folder.name)
    assert listing(baked(archive)) == listing(baked(folder))
    assert len(baked(archive).classes) == (2 if with_table else 3)


@pytest.mark.parametrize("name", ["../../../../out.png", "/out.png", "cat\\..\\..\\..\\out.png"])
def test_an_archive_writes_nothing_outside(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed, tarfile.open(tmp_path / "a.tar", "w") as tar:
        packed.writestr(name, b"")
        tar.addfile(tarfile.TarInfo(name))
    for archive in ("a.zip", "a.tar"):
        with pytest.raises(UserError, match="points outside"):
            baked(tmp_path / archive)
    assert not list(tmp_path.rglob("out.png"))


def test_archives_past_the_limits_or_damaged_are_refused(folder, tmp_path):
    for name, kind in (("large.tar", tarfile.REGTYPE), ("header.tar", tarfile.XHDTYPE)):
        member = tarfile.TarInfo("cat/0.png")
        member.size, member.type = 5 << 30, kind
        (tmp_path / name).write_bytes(member.tobuf() + bytes(1024))
        with pytest.raises(UserError, match=r"past the limit|cannot be unpacked"):
            baked(tmp_path / name)
    archive = tmp_path / shutil.make_archive("cut", "gztar", folder)
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(UserError, match="cannot be unpacked"):
        baked(archive)


@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_cifar10_in_every_form(tmp_path, pickled, packed):
    images, labels = write_cifar10(tmp_path / "in" / "cifar", pickled=pickled)
    dataset = baked(shutil.make_archive("cifar", "gztar", tmp_path / "in") if packed else tmp_path / "in" / "cifar")
    assert dataset.classes == CIFAR10
    assert (dataset.train.ids[99], dataset.test.ids[0]) == ("99", "test/0")
    np.testing.assert_array_equal(np.concatenate([dataset.train.pixels(), dataset.test.pixels()]), images)
    np.testing.assert_array_equal(np.concatenate([dataset.train.labels, dataset.test.labels]), labels)


def test_cifar100_takes_the_fine_labels(tmp_path):
    for form in ("binary", "python"):
        (tmp_path / form).mkdir()
    (tmp_path / "binary" / "fine_label_names.txt").write_text("a\nb\nc\n")
    (tmp_path / "python" / "meta").write_bytes(pickle.dumps({"fine_label_names": list("abc")}))
    for split in ("train", "test"):
        (tmp_path / "binary" / f"{split}.bin").write_bytes(bytes([0, 2]) + bytes(3072))
        content = {"data": np.zeros((1, 3072), np.uint8), "coarse_labels": [0], "fine_labels": [2]}
        (tmp_path / "python" / split).write_bytes(pickle.dumps(content))
    assert [baked(tmp_path / form).train.labels.tolist() for form in ("binary", "python")] == [[2], [2]]


def test_a_pickled_batch_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar10(tmp_path / "cifar", pickled=True)
    (tmp_path / "cifar" / "data_batch_2").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(UserError, match=r"data_batch_2.*refused"):
        baked(tmp_path / "cifar")
    assert not (tmp_path / "ran").exists()


def test_a_cut_cifar_batch_is_named(tmp_path):
    write_cifar10(tmp_path / "cifar")
    os.truncate(tmp_path / "cifar" / "data_batch_3.bin", 5000)
    with pytest.raises(UserError, match=r"data_batch_3\.bin is damaged"):
        baked(tmp_path / "cifar")


WNIDS = ["n01440764", "n02119789"]


def test_tiny_imagenet(tmp_path):
    root = tmp_path / "tiny"
    for index, wnid in enumerate(WNIDS):
        save(picture(index), root / "train" / wnid / "images" / f"{wnid}_0.JPEG")
        save(picture(index + 2), root / "val" / "images" / f"val_{index}.JPEG")
    save(picture(5), root / "test" / "images" / "test_0.JPEG")
    (root / "val" / "val_annotations.txt").write_text(
        f"val_0.JPEG\t{WNIDS[1]}\t0\t1\t2\t3\nval_1.JPEG\t{WNIDS[0]}\t0\t1\t2\t3\n"
    )
    dataset = baked(root)
    assert (dataset.classes, dataset.test.labels.tolist()) == (WNIDS, [1, 0])


def test_ilsvrc_packed_unpacked_and_from_kaggle(tmp_path):
    loose, packed, kaggle = tmp_path / "loose", tmp_path / "packed", tmp_path / "kaggle"
    for index, wnid in enumerate(WNIDS):
        for number in range(3):
            save(picture([index, number]), loose / "train" / wnid / f"{wnid}_{number}.JPEG")
        save(picture(index + 2), loose / "val" / f"ILSVRC2012_val_0000000{index + 1}.JPEG")
    devkit = loose / "ILSVRC2012_devkit_t12" / "data"
    devkit.mkdir(parents=True)
    synsets = np.array([(1, WNIDS[1]), (2, WNIDS[0])], [("ILSVRC2012_ID", object), ("WNID", object)])
    scipy.io.savemat(devkit / "meta.mat", {"synsets": synsets})
    (devkit / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n")
    shutil.make_archive(str(packed / devkit.parent.name), "gztar", loose, devkit.parent.name)
    shutil.make_archive(str(packed / "ILSVRC2012_img_val"), "tar", loose / "val")
    for wnid in WNIDS:
        shutil.make_archive(str(tmp_path / "tars" / wnid), "tar", loose / "train" / wnid)
    shutil.make_archive(str(packed / "ILSVRC2012_img_train"), "tar", tmp_path / "tars")
    shutil.copytree(loose, kaggle / "ILSVRC" / "Data" / "CLS-LOC")
    rows = "".join(f"ILSVRC2012_val_0000000{index + 1},{wnid} 1 2 3 4 \n" for index, wnid in enumerate(WNIDS[::-1]))
    (kaggle / "LOC_val_solution.csv").write_text(f"ImageId,PredictionString\n{rows}")
    expected = listing(baked(loose))
    assert baked(loose).test.labels.tolist() == [1, 0]
    assert listing(baked(packed)) == expected
    assert list(listing(baked(kaggle)).values()) == list(expected.values())


@pytest.mark.parametrize("split", ["", "Train"])
def test_an_empty_class_folder_is_named(tmp_path, split):
    write_classes(tmp_path / "s" / split, each=3)
    for name in ("wolf", "unlabelled", ".cache"):
        (tmp_path / "s" / split / name).mkdir()
    (tmp_path / "s" / split / "wolf" / ".DS_Store").touch()
    dataset = baked(tmp_path / "s")
    assert dataset.classes == list(CLASSES)
    assert dataset.manifest["notes"] == ["These folders are empty, so they are not classes: wolf."]
