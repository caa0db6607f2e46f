"""Files written where the user keeps their own. One may replace only what tfnoise wrote and no one has changed."""

import itertools
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tfnoise.runtime.errors import Damaged, UserError
from tfnoise.storage.files import checksum, locked, read_json, staged, write_json

LEDGER = ".tfnoise-written.json"  # the checksums of the outputs in its folder


def refuse_inputs(outputs: Sequence[Path], inputs: Iterable[str | None]) -> None:
    """`inputs` may hold values that are not paths at all."""
    for path, name in itertools.product(outputs, filter(None, inputs)):
        with suppress(OSError):
            if path.samefile(Path(name).expanduser()):
                raise UserError(f"{path} is an input of this command, and would be overwritten. Choose another name.")


def is_free(path: Path) -> bool:
    return not path.exists() or (path.is_file() and checksum(path) in written_in(path.parent).get(path.name, ()))


def require_free(paths: Iterable[Path]) -> None:
    for path in paths:
        if not is_free(path):
            raise UserError(
                f"{path} is yours or has been edited, and would be lost. Move it away, or write somewhere else."
            )


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """A place to write a file, as `staged` gives."""
    with staged(path) as stage:
        yield stage
        crc = checksum(stage)
        before = [checksum(path)] if path.is_file() else []
        if before != [crc]:
            require_free([path])
        _note(path.parent, {path.name: [*before, crc]})  # both, as a kill may come before the file is replaced


def adopt(folder: Path, names: Iterable[str]) -> None:
    """Takes over outputs of releases that kept no ledger. A table may have been edited since, so a copy stays."""
    if (folder / LEDGER).exists():
        return
    found = [path for name in names if (path := folder / name).is_file()]
    for table in (path for path in found if path.suffix == ".csv"):
        shutil.copy2(table, table.with_stem(f"{table.stem}-earlier-{checksum(table):08x}"))
    _note(folder, {path.name: [checksum(path)] for path in found})


def claim_output(path: Path) -> None:
    """Lets tfnoise replace a file of which it has kept a copy."""
    _note(path.parent, {path.name: [checksum(path)]})


def written_in(folder: Path) -> dict[str, list[int]]:
    try:
        return read_json(folder / LEDGER)["files"]
    except FileNotFoundError, NotADirectoryError, Damaged:
        return {}


def _note(folder: Path, checksums: dict[str, list[int]]) -> None:
    with locked(folder / LEDGER.lstrip(".")):
        write_json(folder / LEDGER, {"files": written_in(folder) | checksums})
