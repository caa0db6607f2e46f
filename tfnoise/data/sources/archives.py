"""Unpacks zip and tar archives into a scratch folder, within limits, writing nothing outside it."""

import functools
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import bar

EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_FILES = 2_000_000
MAX_RATIO = 100  # of unpacked to packed size, past the allowance
_ALLOWANCE = 256 << 20
_MAX_TAR_HEADER = 1 << 20


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    try:
        if archive.suffix.lower() == ".zip":
            with _open_zip(archive) as packed:
                files = [info for info in packed.infolist() if not info.filename.endswith(("/", "\\"))]
                members = [
                    _Member(info.filename, info.file_size, functools.partial(packed.open, info)) for info in files
                ]
                _write(iter(list(_checked(iter(members), archive, folder))), folder, len(members))
        else:
            with tarfile.open(archive, tarinfo=_SmallHeader) as tar:
                _write(_checked(_tar_members(tar), archive, folder), folder, None)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        KeyError,
        RuntimeError,
    ) as error:
        raise UserError(f"{archive} cannot be unpacked ({error}). Unpack it yourself, or fetch it again.") from error


def _open_zip(archive: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(archive, metadata_encoding="utf-8")  # macOS writes UTF-8 names without saying so
    except UnicodeDecodeError:
        return zipfile.ZipFile(archive)


class _SmallHeader(tarfile.TarInfo):
    """tarfile reads a long-name or PAX header into memory whole, whatever size it claims."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg() and self.size > _MAX_TAR_HEADER:
            raise tarfile.TarError(f"a header of {self.size:,} bytes is past the limit")
        return super()._proc_member(tar)  # type: ignore[misc]


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    """Files, and hard links as copies. Symbolic links and devices could reach outside the folder."""
    for member in tar:
        if member.isfile() or member.islnk():
            size = tar.getmember(member.linkname).size if member.islnk() else member.size
            yield _Member(member.name, size, functools.partial(tar.extractfile, member))


def _checked(members: Iterator[_Member], archive: Path, folder: Path) -> Iterator[_Member]:
    limit, free = _ALLOWANCE + MAX_RATIO * archive.stat().st_size, shutil.disk_usage(folder).free
    total = 0
    for count, member in enumerate(members, start=1):
        total += member.size
        path = PureWindowsPath(member.name)
        if path.anchor or ".." in path.parts:
            raise UserError(f"{archive} has a member that points outside it: {member.name}. Pack it again.")
        if count > MAX_FILES or total > limit:
            raise UserError(
                f"{archive} is past the limit of {MAX_FILES:,} files, or of {MAX_RATIO} times its size when unpacked. "
                "If you trust it, unpack it yourself and give the folder as --source."
            )
        if total > free:
            raise UserError(f"{archive} does not fit in {folder.parent} when unpacked. Choose another --data_dir.")
        yield member


def _write(members: Iterator[_Member], folder: Path, count: int | None) -> None:
    with bar("Unpacking", count, "file") as progress:
        for member in members:
            path = folder / member.name.replace("\\", "/")
            path.parent.mkdir(parents=True, exist_ok=True)
            if packed := member.open():
                with packed, path.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            progress.update()
