"""Files of named arrays."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.runtime.errors import UserError
from tfnoise.storage.files import locked, staged


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with staged(path) as stage, stage.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """None if the file is missing or damaged. The archive has a checksum for each array."""
    try:
        with np.load(path) as stored:
            return dict(stored)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return None


def save_array(values: Any, folder: Path) -> str:
    """Under the hash of its content, so that a run on it resumes and another process can read it."""
    array = np.asarray(values)
    with locked(path := folder / f"{_content_name({'': array})}.npy"):
        if not path.exists():
            with staged(path) as stage, stage.open("wb") as file:
                np.save(file, array)
    return str(path)


def save_source(source: Any, folder: Path) -> str:
    """The same for `(images, labels)`, or such a pair for training and one for testing."""
    try:
        if not isinstance(source, tuple | list) or len(source) != 2:
            raise ValueError("the labels are missing")
        first, second = source
        is_split = isinstance(second, tuple | list) and len(second) == 2 and np.ndim(second[0]) > 2
        arrays: dict[str, np.ndarray] = {}
        for split, (images, labels) in ({"train_": first, "test_": second} if is_split else {"": source}).items():
            if len(images) != len(labels):
                raise ValueError(f"there are {len(images)} images and {len(labels)} labels")
            labels = np.asarray(labels)
            labels = np.where(np.equal(labels, None), "", labels).astype(str) if labels.dtype == object else labels  # type: ignore[call-overload]
            arrays |= {f"{split}images": np.asarray(images), f"{split}labels": labels}
    except (ValueError, TypeError) as error:
        raise UserError(f"source must be a path or (images, labels), with images of one size: {error}.") from error
    with locked(path := folder / f"{_content_name(arrays)}.npz"):
        if not path.exists():
            write_arrays(path, arrays)
    return str(path)


def _content_name(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        if array.dtype == object:
            raise UserError("An array must hold numbers, in rows of one size.")
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return f"arrays-{digest.hexdigest()[:10]}"
