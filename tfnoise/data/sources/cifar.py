"""CIFAR-10 and CIFAR-100, in their binary and Python forms."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.sources.entries import Entry, Source
from tfnoise.runtime.errors import UserError
from tfnoise.storage.tables import read_text

_PIXEL_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class _Layout:
    names_file: str
    train: tuple[str, ...]
    test: str
    label_bytes: int = 0  # in the binary form; the last is the fine label
    prefix: str = ""  # of the keys in the Python form


_LAYOUTS = (
    _Layout("batches.meta.txt", tuple(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", label_bytes=1),
    _Layout("fine_label_names.txt", ("train.bin",), "test.bin", label_bytes=2),
    _Layout("batches.meta", tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch"),
    _Layout("meta", ("train",), "test", prefix="fine_"),
)


def read_cifar(folder: Path) -> Source | None:
    layout = next((layout for layout in _LAYOUTS if (folder / layout.train[0]).is_file()), None)
    if layout is None:
        return None
    files = [folder / name for name in (layout.names_file, *layout.train, layout.test)]
    for path in files:
        if not path.is_file():
            raise UserError(f"{folder} looks like CIFAR but lacks {path.name}. Unpack the whole archive again.")
    if layout.label_bytes:
        classes = read_text(files[0]).split()
    else:
        classes = [_text(name) for name in _unpickle(files[0], f"{layout.prefix}label_names")[0]]

    def entries() -> Iterator[Entry]:
        for split, prefix, paths in (("train", "", files[1:-1]), ("test", "test/", files[-1:])):
            examples = (example for path in paths for example in _read_batch(path, layout, len(classes)))
            for index, (label, pixels) in enumerate(examples):
                yield Entry(f"{prefix}{index}", label, split, pixels)

    return Source(classes, entries(), None, files)


def _read_batch(path: Path, layout: _Layout, classes: int) -> Iterator[tuple[int, np.ndarray]]:
    damaged = UserError(f"{path} is damaged or cut off. Unpack or download it again.")
    try:
        if layout.label_bytes:
            rows = np.fromfile(path, np.uint8).reshape(-1, layout.label_bytes + _PIXEL_BYTES)
            planes, labels = rows[:, layout.label_bytes :], rows[:, layout.label_bytes - 1]
        else:
            planes, labels = map(np.asarray, _unpickle(path, "data", f"{layout.prefix}labels"))
        images = planes.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
    except UserError:
        raise
    except ValueError as error:
        raise damaged from error
    if images.dtype != np.uint8 or not len(labels) or not np.isin(labels, range(classes)).all():
        raise damaged
    return zip(labels.tolist(), images, strict=True)


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function to call. CIFAR's need only those that rebuild arrays."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if f"{module}.{name}" not in (
            "numpy._core.multiarray._reconstruct",
            "numpy._core.multiarray.scalar",
            "numpy._core.numeric._frombuffer",
            "numpy.ndarray",
            "numpy.dtype",
            "_codecs.encode",
        ):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which was refused")
        return _plain_dtype if name == "dtype" else super().find_class(module, name)


def _plain_dtype(code: str | bytes, *_options: object) -> np.dtype:
    """Arrays of objects would let a pickle forge pointers."""
    dtype = np.dtype(_text(code), copy=True)
    if dtype.kind not in "iu":
        raise pickle.UnpicklingError(f"it holds {dtype} values")
    return dtype


def _unpickle(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = {_text(key): value for key, value in _ArraysOnly(file, encoding="bytes").load().items()}
        return [content[key] for key in keys]
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is not a CIFAR file: {error}. Download it again.") from error


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
