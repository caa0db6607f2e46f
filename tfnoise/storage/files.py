"""Rules for every stored thing: a format version, a fingerprint, and a final name only once it is whole."""

import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tfnoise.runtime.errors import Damaged, UserError
from tfnoise.runtime.progress import say

FORMAT_VERSION = 1


def fingerprint(*parts: object) -> str:
    """A short digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            crc = zlib.crc32(block, crc)
    return crc


def slug(text: str) -> str:
    """`text` as a file name that every operating system accepts."""
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:80] or "unnamed"


def to_json(content: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1)


def from_json(text: str | bytes, path: Path) -> dict[str, Any]:
    """The inverse of `to_json`, for text that came from `path`."""
    try:
        content = json.loads(text)
        version = content.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(f"{path} is damaged, or was not written by tfnoise. Move it away and run again.") from error
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}, from a newer tfnoise. Upgrade tfnoise to open it.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    with staged(path) as stage:
        stage.write_text(to_json(content), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    return from_json(path.read_bytes(), path)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which replaces `path` if the block succeeds and is removed if not.

    The place has a fixed name, so that a rerun clears what a killed process left. Hold `locked(path)` where
    two processes may write.
    """
    stage = _beside(path, "partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(stage)
    try:
        yield stage
        if stage.is_dir() and path.exists():  # folders cannot be swapped in one step; `locked` undoes half a swap
            _remove(_beside(path, "old"))
            path.rename(_beside(path, "old"))
        if stage.is_file():  # or a power cut could leave the name on an empty file
            with stage.open("r+b") as file:
                os.fsync(file.fileno())
        stage.replace(path)
        _remove(_beside(path, "old"))
    finally:
        _remove(stage)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder on the same disk, for a process that has locked `path`. A rerun clears what a kill left."""
    scratch = _beside(path, "partial")
    _remove(scratch)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        _remove(scratch)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes off `path`. The operating system frees the lock if this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_beside(path, "lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command that is writing {path}")
        lock.acquire()
    try:
        if _beside(path, "old").exists() and not path.exists():
            _beside(path, "old").rename(path)
        yield
    finally:
        lock.release()


def link(path: Path, name: Path) -> None:
    """Gives a file that never changes a second name, at no cost in space where the file system allows."""
    if name.exists() and name.samefile(path):
        return
    stage = _beside(name, "partial")
    stage.unlink(missing_ok=True)
    try:
        stage.hardlink_to(path)
    except OSError:
        shutil.copyfile(path, stage)
    stage.replace(name)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
