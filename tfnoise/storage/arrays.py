"""Files of named arrays."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tfnoise.storage.files import staged


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with staged(path) as stage, stage.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """None if the file is missing or damaged. The archive has a checksum for each array."""
    try:
        with np.load(path) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None
