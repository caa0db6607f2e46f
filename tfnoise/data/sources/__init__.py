"""Recognises what a `--source` is, and tells when it has changed."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfnoise.data.sources import archives, embedded, image_tables, tfds
from tfnoise.data.sources.cifar import read_cifar
from tfnoise.data.sources.entries import Source
from tfnoise.data.sources.folders import innermost, read_class_folders
from tfnoise.data.sources.imagenet import read_ilsvrc, read_tiny_imagenet
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import absolute
from tfnoise.storage.files import checksum, slug

EMBEDDED = f"embedded:{embedded.NAME}"
# Each gives None for a folder that is not its kind; what is left is read as class folders.
_LAYOUTS = (read_cifar, read_tiny_imagenet, read_ilsvrc, image_tables.read_tables_in)


@dataclass(frozen=True)
class Located:
    """A source that has been found but not yet read."""

    location: str  # an absolute path, tfds:NAME, or EMBEDDED
    name: str  # for a dataset baked from it
    stamp: str  # changes when the source does
    read: Callable[[Path], Source]  # takes a scratch folder


def is_present(location: str) -> bool:
    return location == EMBEDDED or location.startswith(tfds.PREFIX) or Path(location).exists()


def locate(source: str) -> Located:
    if source == EMBEDDED:
        return Located(source, embedded.NAME, str(checksum(embedded.FILE)), lambda _: embedded.read_embedded())
    if source.startswith(tfds.PREFIX):
        name = source.removeprefix(tfds.PREFIX)
        return Located(source, slug(name), source, lambda _: tfds.read_tfds(name))
    path = absolute(source)
    if not path.exists():
        raise UserError(f"--source: {path} does not exist. Give a folder, an archive, a CSV file or tfds:NAME.")
    if path.is_dir():
        return located(path, path.name, _read_folder(path))
    if path.suffix.lower() in image_tables.EXTENSIONS:
        return located(path, path.stem, image_tables.read_image_table(path))
    for extension in archives.EXTENSIONS:
        if path.name.lower().endswith(extension):
            name = slug(path.name[: -len(extension)])
            return Located(str(path), name, _stamp([path], path), lambda scratch: _read_archive(path, scratch))
    raise UserError(f"--source: {path} is not a folder, a CSV file or an archive ({', '.join(archives.EXTENSIONS)}).")


def located(path: Path, name: str, source: Source) -> Located:
    return Located(str(path), slug(name), _stamp(list(source.files), path), lambda _: source)


def _read_folder(folder: Path) -> Source:
    root = innermost(folder)
    return next(filter(None, (read(root) for read in _LAYOUTS)), None) or read_class_folders(folder)


def _read_archive(path: Path, scratch: Path) -> Source:
    folder = scratch / path.name
    archives.unpack(path, folder)
    try:
        source = _read_folder(innermost(folder))
    except UserError as error:
        raise UserError(str(error).replace(str(folder), str(path))) from error
    for file in source.files:
        if not os.fspath(file).startswith(f"{folder}{os.sep}"):
            raise UserError(f"A table in {path} names a file outside the archive: {Path(file).name}.")
    return source


def _stamp(files: list[str | Path], source: Path) -> str:
    """A digest of names, sizes and times, which moving the whole source leaves as it is."""
    base = str(source if source.is_dir() else source.parent)
    digest = hashlib.sha256()
    for file in map(str, files):
        try:
            status = os.stat(file)  # noqa: PTH116 - a Path for each of a million files doubles the time
            state = f"{status.st_size} {status.st_mtime_ns}"
        except OSError:
            state = "missing"
        digest.update(os.fsencode(f"{file.removeprefix(base)} {state}\n"))
    return digest.hexdigest()[:16]
