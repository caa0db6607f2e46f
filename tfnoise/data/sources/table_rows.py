"""The images that the rows of a table name, as files below a folder."""

import functools
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from tfnoise.data.sources.file_index import FileIndex, is_file_name
from tfnoise.data.sources.folders import contents_of, image_id, split_named
from tfnoise.labels.names import folded
from tfnoise.runtime.errors import listed
from tfnoise.storage.tables import Table


class Images:
    """The images below a folder. It is listed only if need be, as a table may lie in a home folder."""

    def __init__(self, root: Path, paths: Sequence[str] | None = None) -> None:
        self.root, self._listed = root, None if paths is None else {image_id(path): path for path in paths}

    @property
    def paths(self) -> dict[str, str]:
        """Each id's path below the root, as the file system spells it."""
        if self._listed is None:
            self._listed = {image_id(path): path for path in contents_of(self.root).images}
        return self._listed

    @property
    def is_listed(self) -> bool:
        return self._listed is not None

    @functools.cached_property
    def index(self) -> FileIndex:
        return FileIndex(self.paths)

    def file(self, name: str) -> str:
        name = (self._listed or {}).get(name, name)
        return name if _is_absolute(name) else os.path.normpath(f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        return name in (self._listed or ()) or os.path.isfile(self.file(name))  # noqa: PTH113 - `Path` fails on some text


class Rows:
    """Reads a table's cells as paths from its own folder or, failing that, as looser names."""

    def __init__(self, images: Images, table: Path) -> None:
        self._images = images
        self._below = image_id("/".join(table.parent.relative_to(images.root).parts))

    def find(self, written: str) -> list[str]:
        return self._images.index.find(written, self._below) or self.find_literally(written)

    def find_literally(self, written: str, images_only: bool = True) -> list[str]:
        path = self._literal(written)
        return [path] if (is_file_name(path) or not images_only) and self._images.has(path) else []

    def names(self, table: Table, heading: str, splits: Sequence[str | None]) -> list[str]:
        """The image of each row. One that is not found keeps its path, so that baking can name it with the others."""
        cells = table.column(heading)
        if "" in cells:
            raise table.error(cells.index(""), "no path. Fill it in or delete the row.")
        found = [self.find_literally(cell, images_only=False) for cell in cells]
        are_literal = sum(map(bool, found)) > len(cells) / 2
        for row in (row for row, names in enumerate(found) if not names):
            found[row], literal = self._images.index.find(cells[row], self._below), self._literal(cells[row])
            if are_literal and not _is_absolute(literal):  # the file is gone; its namesake is another picture
                found[row] = [name for name in found[row] if folded(name) == folded(literal)]
        if any(names[1:] for names in found):  # each split counts its files from 1
            found = [
                [name for name in names if split_of_path(name) in (None, split or "train")] or names * bool(names[1:])
                for names, split in zip(found, splits, strict=True)
            ]
        for row in (row for row, names in enumerate(found) if names[1:]):
            raise table.error(row, f"{cells[row]} could be any of {listed(found[row], 3)}. Write its folder too.")
        return [names[0] if names else self._literal(cell) for names, cell in zip(found, cells, strict=True)]

    def _literal(self, written: str) -> str:
        path = written.replace("\\", "/")
        if not _is_absolute(path):
            return posixpath.normpath(posixpath.join(self._below, path))
        root = self._images.root
        return Path(path).relative_to(root).as_posix() if Path(path).is_relative_to(root) else path


def split_of_path(name: str, label: str | None = None) -> str | None:
    """The split that the innermost such folder names. `train` can be a class too."""
    return next(filter(None, (split_named(folder) for folder in name.split("/")[-2::-1] if folder != label)), None)


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or path[1:3] == ":/" or "://" in path
