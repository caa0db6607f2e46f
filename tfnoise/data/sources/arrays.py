"""Images and labels held as arrays, as in a .npz file."""

import dataclasses
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from tfnoise.data.images import bits_for, on_white
from tfnoise.data.sources.columns import class_names
from tfnoise.data.sources.entries import Entry, Source
from tfnoise.data.sources.folders import Listed, from_listing, split_in
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.tables import Table

MAX_BYTES = 8 << 30
_CLASS_KEYS = ("classes", "class_names", "label_names")


def read_npz(path: Path) -> Source:
    """Arrays are paired by the split in their names, as in `x_train` and `y_train`, and by their shapes."""
    try:
        with np.load(path) as stored:
            if sum(member.file_size for member in stored.zip.infolist()) > MAX_BYTES:
                raise UserError(f"{path} is past the limit of {MAX_BYTES >> 30} GB. Save its images as files.")
            arrays = {name: np.asarray(array) for name, array in stored.items()}
    except UserError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged, or holds Python objects ({error}). Save it with numpy.savez.") from error
    classes: list[str] = next((arrays.pop(key).astype(str).tolist() for key in _CLASS_KEYS if key in arrays), [])
    splits: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}
    for name, images in ((name, array) for name, array in arrays.items() if array.ndim > 2):
        split = split_in(name)
        beside = [
            key
            for key, one in arrays.items()
            if one.ndim in (1, 2) and len(one) == len(images) and split_in(key) == split
        ]
        labels = [key for key in beside if re.search("label|target|class|(^|_)y($|_)", key.lower())] or beside
        if len(labels) != 1 or split in splits:
            splits.clear()
            break
        splits[split] = images, arrays[labels[0]]
    if not splits:
        shapes = listed(f"{name} {array.shape}" for name, array in arrays.items())
        raise UserError(
            f"{path} holds {shapes}. Expected one array of [N, height, width] images and one of N labels, "
            "such as images and labels, or x_train, y_train, x_test and y_test."
        )
    return array_source(splits, classes, str(path))


def array_source(splits: Mapping[str | None, tuple[np.ndarray, np.ndarray]], classes: list[str], what: str) -> Source:
    """Each split's images and labels. Labels may be names, numbers or one-hot rows."""
    white = _white([images for images, _ in splits.values()], what)
    cells = {split: _cells(labels, what) for split, (_, labels) in splits.items()}
    source = positional_source(cells, classes, Path(what))

    def entries() -> Iterator[Entry]:
        for entry in source.entries:
            split, row = place_of(entry)
            yield entry._replace(content=_rgb(splits[split][0][row], white, what))

    return dataclasses.replace(source, entries=entries(), files=[])


def positional_source(cells: Mapping[str | None, list[str]], classes: list[str], path: Path) -> Source:
    """Images that are known by their rows, from each split's labels. Numbers count `classes`, if there are any."""
    names = class_names([(Table(path, list(range(1, len(column) + 1)), {}), column) for column in cells.values()])
    present = set(filter(None, names.values()))
    if all(name.removeprefix("-").isdigit() for name in present) and classes and not present <= set(classes):
        if strangers := [name for name in present if not -1 <= int(name) < len(classes)]:
            raise UserError(f"{path} names {len(classes)} classes, but has the label {min(strangers)}.")
        names = {cell: classes[int(name)] if name and name != "-1" else None for cell, name in names.items()}
    elif not classes and all(map(str.isdigit, present)):
        classes = sorted(present, key=int)
    held_out = next((split for split in ("test", "val") if any(map(names.get, cells.get(split, ())))), None)
    items, unlabelled = [], []
    for split, column in cells.items():
        prefix = (
            "" if split in ("train", None) or len(cells) == 1 else "test/" if split == held_out else f"{split}-split/"
        )
        for row, label in enumerate(map(names.get, column)):
            if label:
                items.append(Listed(f"{prefix}{row}", label, split, f"{split or ''}/{row}"))
            else:
                unlabelled.append(f"{prefix}{row}")
    return dataclasses.replace(from_listing(items, order=classes), unlabelled=unlabelled)


def place_of(entry: Entry) -> tuple[str | None, int]:
    """The split and the row of an entry of `positional_source`."""
    split, _, row = str(entry.content).partition("/")
    return split or None, int(row)


def _cells(labels: np.ndarray, what: str) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] > 1:
        for row in np.flatnonzero(((labels != 0) & (labels != 1)).any(axis=1) | (labels.sum(axis=1) > 1))[:1]:
            raise UserError(f"{what}: row {row} of the labels is not one-hot, but an image has one class.")
        return np.where(labels.any(axis=1), labels.argmax(axis=1).astype(str), "").tolist()
    return (labels.astype(int) if labels.dtype == bool else labels).ravel().astype(str).tolist()


def _white(arrays: list[np.ndarray], what: str) -> float:
    """One scale for all the images."""
    if all(images.dtype == np.uint8 for images in arrays):
        return 255
    if any(images.dtype.kind not in "biuf" for images in arrays):
        raise UserError(f"{what}: the images must be numbers.")
    low, high = (
        np.min([images.min(initial=0) for images in arrays]),
        np.max([images.max(initial=0) for images in arrays]),
    )
    if not 0 <= low <= high <= 65535:
        raise UserError(f"{what}: pixels run from {low:g} to {high:g}. Scale them to run from 0 to 1, or to 255.")
    return 2 ** bits_for(float(high)) - 1


def _rgb(image: np.ndarray, white: float, what: str) -> np.ndarray:
    image = image[..., None] if image.ndim == 2 else image
    if image.ndim == 3 and image.shape[2] not in (1, 3, 4) and image.shape[0] in (1, 3, 4):
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size:
        raise UserError(f"{what}: an image has the shape {image.shape}, but must have 1, 3 or 4 channels.")
    if image.dtype != np.uint8:
        image = (image * (255 / white)).round().astype(np.uint8)
    if image.shape[2] == 4:
        return np.asarray(on_white(Image.fromarray(image)).convert("RGB"))
    return np.broadcast_to(image, (*image.shape[:2], 3))
