import os
import socket
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, write_classes
from hypothesis import settings

import tfnoise  # noqa: F401 - sets TensorFlow's environment before any test imports it

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained network go to one worker, so that it is trained once."""
    for item in items:
        for fixture in {"finished_runs", "two_replicas"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own data folder and working folder, and no network beyond this machine."""
    monkeypatch.setenv("TFNOISE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr("platformdirs.user_data_dir", lambda name: tmp_path / "share" / name)
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: tmp_path / "cache" / name)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.delenv("TF_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        if host not in ("127.0.0.1", "localhost", None):
            raise socket.gaierror(f"tests have no network, but one asked for {host}")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    """Drawing is a tenth of a tiny run. `finished_runs` is made before this applies, so it has its pictures."""
    monkeypatch.setattr("tfnoise.reporting.events.Events.figure", lambda *_: None)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """From a call on, tfnoise chooses all that it would for a GPU of that memory. The CPU does the work."""
    from tensorflow.python.distribute import mirrored_run

    from tfnoise.models import gpus

    monkeypatch.setattr(mirrored_run, "_is_gpu_device", lambda device: True)
    return lambda memory=2e9: monkeypatch.setattr(gpus, "_visible", lambda: (gpus.Gpu((9, 0), int(memory)),))


@pytest.fixture
def folder(tmp_path):
    """Three classes of twelve 16 px images, with no split."""
    return write_classes(tmp_path / "shapes")


@pytest.fixture(scope="session")
def split_folder(tmp_path_factory):
    """Read-only: 72 training and 21 test images, so that no batch size divides the test split."""
    root = tmp_path_factory.mktemp("source") / "tints"
    write_classes(root / "train", each=24)
    write_classes(root / "test", each=7, seed=1)
    return root


@pytest.fixture(scope="session")
def many_classes(tmp_path_factory):
    """Read-only: 40 classes, each of eight noisy copies of one 8 px pattern."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("source") / "patterns.npz"
    labels = np.arange(320) % 40
    images = random.integers(0, 150, (40, 8, 8, 3))[labels] + random.integers(0, 106, (320, 8, 8, 3))
    np.savez(path, images=images.astype(np.uint8), labels=labels)
    return path


@pytest.fixture(scope="session")
def finished_runs(split_folder, tmp_path_factory):
    """Read-only: the metrics of a noisy run for each head."""
    from tfnoise.api import TrainSettings, train

    root = tmp_path_factory.mktemp("runs")
    common = TINY | {"source": split_folder, "data_dir": root / "data", "noise": "uniform", "noise_rate": 0.1}
    return {
        target: train(TrainSettings(**common | {"epochs": 20}, target=target, run_dir=root / target))
        for target in ("Category", "Crypt_Gs2")
    }


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TFNOISE_REAL_DATA"):
        pytest.skip("TFNOISE_REAL_DATA is not set")
    return Path(os.environ["TFNOISE_REAL_DATA"])
