import socket
from unittest import mock

import numpy as np
import pytest
from helpers import CIFAR10, picture, save, write_cifar10

from tfnoise.api import DataSettings, UserError, open_dataset

DOWNLOAD = "tensorflow_datasets.core.download.download_manager.DownloadManager"


@pytest.fixture(autouse=True)
def own_tfds_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "tfds"), raising=False)


def test_the_real_cifar10_builder_gives_the_original_ids(tmp_path):
    images, labels = write_cifar10(tmp_path / "download" / "cifar-10-batches-bin")
    with mock.patch(f"{DOWNLOAD}.download_and_extract", return_value=tmp_path / "download"):
        dataset = open_dataset(DataSettings(source="tfds:cifar10"))
    order = dataset.train.ids.astype(int)
    assert (dataset.name, dataset.classes, sorted(order)) == ("cifar10", CIFAR10, list(range(100)))
    np.testing.assert_array_equal(dataset.train.pixels(), images[order])
    np.testing.assert_array_equal(dataset.train.labels, labels[order])
    assert sorted(dataset.test.ids) == sorted(f"test/{index}" for index in range(20))


def test_a_set_of_mixed_photos_without_a_test_split(tmp_path):
    names = ["dandelion", "daisy", "tulips", "sunflowers", "roses"]
    files = [save(picture(index, (300 + index, 260)), tmp_path / f"{index}.jpg") for index in range(20)]
    members = [(f"flower_photos/{names[index % 5]}/{path.name}", path.open("rb")) for index, path in enumerate(files)]
    with mock.patch(f"{DOWNLOAD}.download"), mock.patch(f"{DOWNLOAD}.iter_archive", return_value=iter(members)):
        dataset = open_dataset(DataSettings(source="tfds:tf_flowers"))
    assert (dataset.classes, dataset.rule.height, len(dataset.train) + len(dataset.test)) == (names, 224, 20)
    assert len(dataset.test) > 0


@pytest.mark.parametrize("answers", ["refuses", "hangs"])
def test_a_failed_download_gives_one_message(monkeypatch, answers):
    monkeypatch.setattr("tfnoise.data.sources.tfds._TIMEOUT_SECONDS", 0.2)
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        if answers == "hangs":
            proxy.listen()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with pytest.raises(UserError, match=r"(?s)Could not download tfds:cifar10.*local copy.*--source="):
            open_dataset(DataSettings(source="tfds:cifar10"))


@pytest.mark.parametrize(
    ("name", "message"), [("cifar_10", "Did you mean cifar10"), ("iris", "not an image classification")]
)
def test_wrong_names(name, message):
    with pytest.raises(UserError, match=message):
        open_dataset(DataSettings(source=f"tfds:{name}"))
