"""Features on disk, by picture. Anything here can be computed again, so a fault only costs time."""

import os
import shutil
import uuid
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tfnoise.settings.base import default_folders
from tfnoise.storage.arrays import write_arrays

MOST_BYTES = 4 * 2**30
_FOLDER = "@features"  # no dataset can have this name


def cache_for(data_folder: Path) -> Path:
    """In the user's cache, unless they have chosen a folder for their data."""
    data, cache = default_folders()
    return (cache if data_folder == data else data_folder) / _FOLDER


def read_features(folder: Path, pictures: np.ndarray, names: Sequence[str]) -> dict[int, np.ndarray]:
    """The named arrays' rows, joined, for those of these hashes that the folder has them all for."""
    found: dict[int, np.ndarray] = {}
    for path in sorted(folder.glob("[!.]*.npz")):
        with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(path) as part:
            if (is_wanted := np.isin(stored := part["pictures"], pictures)).any():
                rows = np.hstack([part[name][is_wanted] for name in names])
                found |= zip(stored[is_wanted].tolist(), rows, strict=True)
    with suppress(OSError):
        os.utime(folder)
    return found


def add_features(folder: Path, pictures: np.ndarray, arrays: dict[str, np.ndarray]) -> None:
    """Each part has a name of its own, so that several commands can add to one folder."""
    with suppress(OSError):
        write_arrays(folder / f"{uuid.uuid4().hex}.npz", {"pictures": pictures} | arrays)


def make_room(folder: Path) -> None:
    """Removes the other models' features, the longest unused first, until the cache is within its size."""
    with suppress(OSError):
        total = 0
        for one in sorted(folder.parent.iterdir(), key=lambda path: (path != folder, -path.stat().st_mtime)):
            total += sum(path.stat().st_size for path in one.iterdir())
            if total > MOST_BYTES and one != folder:
                shutil.rmtree(one)
