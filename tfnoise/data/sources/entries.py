"""What every kind of source yields."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np


class FileRange(NamedTuple):
    """A member of an uncompressed tar file, read in place."""

    path: str
    offset: int
    length: int


Content = str | FileRange | bytes | np.ndarray  # a path, a part of a file, encoded bytes, or [H, W, 3] pixels


class Entry(NamedTuple):
    id: str
    label: int
    split: str | None  # "train", "test", or None if the source leaves that to us
    content: Content


@dataclass(frozen=True)
class Source:
    """`entries` may be lazy. `files` are those whose change makes a bake stale."""

    classes: list[str]
    entries: Iterable[Entry]
    count: int | None
    files: Sequence[str | Path]
    ignored: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    known_bad: list[str] = field(default_factory=list)  # files that are damaged in the published data
    searched: Path | None = None  # for a table: the folder in which any new image would change what is read


def open_content(content: str | FileRange | bytes) -> BinaryIO:
    if isinstance(content, str):
        return Path(content).open("rb")
    if isinstance(content, bytes):
        return io.BytesIO(content)
    with Path(content.path).open("rb") as file:
        file.seek(content.offset)
        return io.BytesIO(file.read(content.length))


def listed_source(classes: list[str], entries: list[Entry], *tables: Path) -> Source:
    """A source of image files, named by the `tables` if there are any."""
    files: list[str | Path] = [*tables, *(entry.content for entry in entries if isinstance(entry.content, str))]
    return Source(classes, entries, len(entries), files)


def content_hash(content: Content) -> int:
    """Of a file's bytes, or of an array's pixels."""
    if not isinstance(content, bytes | np.ndarray):
        with open_content(content) as file:
            content = file.read()
    return int.from_bytes(hashlib.sha256(content if isinstance(content, bytes) else content.tobytes()).digest()[:8])
