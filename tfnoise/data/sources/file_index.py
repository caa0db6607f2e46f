"""Finds the image that a table's cell names, however it is written."""

import functools
import itertools
import posixpath
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable

from tfnoise.data.images import EXTENSIONS
from tfnoise.labels.names import composed

INTEGER = re.compile(r"(\d+)(\.0*)?", re.ASCII)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's


class FileIndex:
    """A cell may have more folders before an id or fewer, another letter case, or no extension."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = dict.fromkeys(ids)

    def find(self, written: str, below: str = "") -> list[str]:
        """Every id that it may mean. A path from the folder `below` comes first."""
        if (whole := posixpath.join(below, written)) in self._ids:
            return [whole]
        path = composed(written).replace("\\", "/")
        if "://" in path:
            path = urllib.parse.unquote(path.partition("?")[0])
        if number := INTEGER.fullmatch(path):
            path = number[1]
        parts = posixpath.normpath(path).split("/")
        for whole in (posixpath.normpath(posixpath.join(below, path)), "/".join(parts)):
            if whole in self._ids:
                return [whole]
        for name in (parts[-1], urllib.parse.unquote(parts[-1]), _UPLOAD_PREFIX.sub("", parts[-1])):
            if found := self._alike([part.casefold() for part in parts[:-1]], name):
                return [one for one in found if below and one.startswith(f"{below}/")] or found
        return []

    def _alike(self, folders: list[str], name: str) -> list[str]:
        """Those of that name that share most of its folders. `cat/1.jpg` never means `dog/1.jpg`."""
        ranks = {}
        for image in self._by_name.get(_bare(name), ()):
            *own, own_name = image.casefold().split("/")
            shared = sum(itertools.takewhile(bool, map(str.__eq__, reversed(folders), reversed(own), strict=False)))
            is_elsewhere = shared < len(folders) and folders[-shared - 1] in self._folders
            is_position = not is_file_name(own_name)
            if not is_elsewhere and not (is_position and (shared < len(own) or not own)):
                ranks[image] = shared, own_name == name.casefold()
        return [image for image, rank in ranks.items() if rank == max(ranks.values())]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for image in self._ids:
            by_name[_bare(image.rpartition("/")[2])].append(image)
        return by_name

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {name for folder in set(map(posixpath.dirname, self._ids)) for name in folder.casefold().split("/")} - {
            ""
        }


def is_file_name(text: str) -> bool:
    return f".{text.rpartition('.')[2].lower()}" in EXTENSIONS and "." in text


def _bare(name: str) -> str:
    """A spreadsheet drops the leading zeros of a number."""
    stem = (name.rpartition(".")[0] if is_file_name(name) else name).casefold()
    return stem.lstrip("0") if stem.isdigit() else stem
