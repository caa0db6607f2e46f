"""Recognises what a `--source` is, and tells when it has changed."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tfnoise.data.sources import archives, embedded, tfds
from tfnoise.data.sources.arrays import read_npz
from tfnoise.data.sources.cifar import read_cifar
from tfnoise.data.sources.columns import Columns
from tfnoise.data.sources.entries import Source
from tfnoise.data.sources.folders import innermost
from tfnoise.data.sources.image_tables import read_image_table
from tfnoise.data.sources.imagenet import read_ilsvrc, read_tiny_imagenet
from tfnoise.data.sources.parquet import read_parquet
from tfnoise.data.sources.table_folders import read_folder
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import absolute
from tfnoise.storage import tables
from tfnoise.storage.files import checksum, fingerprint, slug

EMBEDDED = f"embedded:{embedded.NAME}"
# Each gives None for a folder that is not its kind; what is left is read by its tables or its class folders.
_LAYOUTS = (read_cifar, read_tiny_imagenet, read_ilsvrc)
_FILE_KINDS = (*tables.EXTENSIONS, *archives.EXTENSIONS, ".npz")


class FileState(NamedTuple):
    size: int
    modified: int  # in nanoseconds
    renamed: int  # the same, or on Windows the file's number: files of one size and age can swap names


@dataclass(frozen=True)
class Located:
    """A source that has been found but not yet read."""

    location: str  # an absolute path, tfds:NAME, or EMBEDDED
    stamp: str  # changes when the source does, but not when it is moved
    listing: str  # also changes when a file is replaced, or is given another label or split
    states: Mapping[str, FileState]
    read: Callable[[Path], Source]  # takes a scratch folder
    searched: Path | None = None  # the folder in which a new image would change the source


def is_present(location: str) -> bool:
    return not _is_path(location) or Path(location).exists()


def location_of(source: str) -> str:
    return str(absolute(source)) if _is_path(source) else source


def name_of(location: str) -> str:
    """For a dataset baked from it."""
    if not _is_path(location):
        return slug(location.partition(":")[2])
    name = Path(location).name
    return slug(name if Path(location).is_dir() else name[: len(name) - len(_kind(name))])


def locate(location: str, columns: Columns) -> Located:
    if location == EMBEDDED:
        return Located(location, str(checksum(embedded.FILE)), "", {}, lambda _: embedded.read_embedded())
    if location.startswith(tfds.PREFIX):
        return Located(location, location, "", {}, lambda _: tfds.read_tfds(location.removeprefix(tfds.PREFIX)))
    path = Path(location)
    if not path.exists():
        raise UserError(f"--source: {path} does not exist. Give a folder, an archive, a table or tfds:NAME.")
    if path.is_dir():
        return located(path, _read_folder(path, columns))
    if (kind := _kind(path.name)) in tables.EXTENSIONS:
        packed = read_parquet([path], columns) if kind == ".parquet" else None
        return located(path, packed or read_image_table(path, columns))
    if not kind:
        raise UserError(f"--source: {path} is not a folder, or a file of these kinds: {', '.join(_FILE_KINDS)}.")
    states = _states([path])
    read = (lambda _: read_npz(path)) if kind == ".npz" else functools.partial(_read_archive, path, columns)
    return Located(location, _stamp(states, path), fingerprint(columns), states, read)


def located(path: Path, source: Source) -> Located:
    states, digest = _states(source.files), hashlib.sha256(repr((source.classes, source.unlabelled)).encode())
    for entry in source.entries if isinstance(source.entries, list) else ():
        digest.update(f"{entry.id} {entry.label} {entry.split} {states[str(entry.content)].renamed}".encode())
    searched = path if path.is_dir() else source.searched
    return Located(str(path), _stamp(states, path), digest.hexdigest()[:16], states, lambda _: source, searched)


def _is_path(location: str) -> bool:
    return location != EMBEDDED and not location.startswith(tfds.PREFIX)


def _kind(name: str) -> str:
    return next((kind for kind in _FILE_KINDS if name.lower().endswith(kind)), "")


def _read_folder(folder: Path, columns: Columns) -> Source:
    root = innermost(folder)
    return next(filter(None, (read(root) for read in _LAYOUTS)), None) or read_folder(folder, columns)


def _read_archive(path: Path, columns: Columns, scratch: Path) -> Source:
    folder = scratch / path.name
    archives.unpack(path, folder)
    try:
        source = _read_folder(innermost(folder), columns)
    except UserError as error:
        raise UserError(str(error).replace(str(folder), str(path))) from error
    for file in source.files:
        if not os.fspath(file).startswith(f"{folder}{os.sep}"):
            raise UserError(f"A table in {path} names a file outside the archive: {Path(file).name}.")
    return source


def _states(files: Iterable[str | Path]) -> dict[str, FileState]:
    states = {}
    for file in map(str, files):
        try:
            status = os.stat(file)  # noqa: PTH116 - a Path for each of a million files doubles the time
            renamed = status.st_ino % 2**60 if sys.platform == "win32" else status.st_ctime_ns
            states[file] = FileState(status.st_size, status.st_mtime_ns, renamed)
        except OSError:
            states[file] = FileState(-1, 0, 0)
    return states


def _stamp(states: Mapping[str, FileState], source: Path) -> str:
    """A digest of names, sizes and times."""
    base = str(source if source.is_dir() else source.parent)
    lines = (f"{file.removeprefix(base)} {state.size} {state.modified}\n" for file, state in states.items())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()[:16]
