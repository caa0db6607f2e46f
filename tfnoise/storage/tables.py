"""The one reader and writer of CSV files, as people and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfnoise.runtime.errors import UserError
from tfnoise.storage.files import staged

MAX_BYTES = 256 << 20
_MAX_TITLE_ROWS = 20
# A spreadsheet runs a cell that starts like this as a formula; a leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

Row = tuple[int, list[str]]  # line number, cells


class MissingHeader(UserError):
    """The file is not the kind of table that was asked for."""


@dataclass(frozen=True)
class Table:
    """The wanted columns that the file has, and the line on which each row ends."""

    path: Path
    lines: list[int]
    columns: dict[str, list[str]]

    def error(self, row: int, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {problem}")


def read_table(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] | None = None
) -> Table:
    """Reads columns by name. Each mapping gives the headings that a column may have, the preferred one first."""
    expected = " and ".join("/".join(headings) for headings in required.values())
    rows = read_rows(
        path,
        lambda cells: all(_find(cells, headings) for headings in required.values()),
        f"a header with the columns {expected}",
    )
    _, header = next(rows)
    places = {}
    for name, headings in {**required, **(optional or {})}.items():
        found = _find(header, headings)
        if len(found) > 1:
            raise UserError(f"{path} has {len(found)} columns called {header[found[0]]!r}. Keep only one of them.")
        if found:
            places[name] = found[0]
    table = Table(path, [], {name: [] for name in places})
    for line, cells in rows:
        if cells == header:  # two files joined end to end
            continue
        table.lines.append(line)
        if len(cells) > len(header):
            raise table.error(-1, "more cells than the header has. Put quotes around a value that holds the separator.")
        if any("\n" in cells[place] for place in places.values() if place < len(cells)):
            raise table.error(-1, "a cell runs over several lines. Look above for a quote that is never closed.")
        for name, place in places.items():
            table.columns[name].append(cells[place] if place < len(cells) else "")
    if not table.lines:
        raise UserError(f"{path} has a header but no rows.")
    return table


def read_rows(
    path: Path, is_first: Callable[[list[str]], bool], expected: str, delimiters: str = ",;\t"
) -> Iterator[Row]:
    """The rows that hold anything, from the first that `is_first` accepts; that row also settles the separator."""
    text = read_text(path)
    for delimiter in delimiters:
        rows = _rows(text, delimiter, path)
        for row in itertools.islice(rows, _MAX_TITLE_ROWS):
            if is_first(row[1]):
                return itertools.chain([row], rows)
    raise MissingHeader(f"{path}: expected {expected}, but the file begins {text.strip()[:100].splitlines()[:1]}.")


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for a text file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8 ('CSV UTF-8' in Excel).") from error


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in itertools.chain([header], rows)
    )
    return text.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with staged(path) as stage:
        stage.write_text(format_table(header, rows), encoding="utf-8")


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in map(str.strip, raw)]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Look for a quote that is never closed.") from error


def _find(header: list[str], headings: Sequence[str]) -> list[int]:
    """The places of the first of `headings` that the header has."""
    keys = [_key(cell) for cell in header]
    for wanted in map(_key, headings):
        if wanted in keys:
            return [place for place, key in enumerate(keys) if key == wanted]
    return []


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", heading.casefold())
