"""The one reader and writer of tables, as people, spreadsheets and other tools save them."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfnoise.runtime.errors import UserError
from tfnoise.storage.outputs import output

MAX_BYTES = 256 << 20
EXTENSIONS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".jsonl", ".jsonl.gz", ".parquet")
_MAX_TITLE_ROWS, _START = 20, 1 << 16
_DELIMITERS = ",;\t"
# A spreadsheet runs a cell that starts like this as a formula; a leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

Row = tuple[int, list[str]]  # line number, cells


class MissingHeader(UserError):
    """The file is not the kind of table that was asked for."""


@dataclass(frozen=True)
class Table:
    """Columns of text by their headings, and the line on which each row ends."""

    path: Path
    lines: list[int]
    columns: dict[str, list[str]]
    repeated: tuple[str, ...] = ()  # headings that stand more than once

    def error(self, row: int, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {problem}")

    def heading(self, *wanted: str) -> str | None:
        """The first of these that the table has, in its own spelling."""
        return next(
            (heading for key in map(heading_key, wanted) for heading in self.columns if heading_key(heading) == key),
            None,
        )

    def column(self, heading: str) -> list[str]:
        """A column that is to be used. Faults in the others do not matter."""
        if count := self.repeated.count(heading_key(heading)):
            raise UserError(f"{self.path} has {count + 1} columns called {heading!r}. Keep only one of them.")
        for row in (row for row, cell in enumerate(self.columns[heading]) if "\n" in cell):
            raise self.error(row, "a cell runs over several lines. Look above for a quote that is never closed.")
        return self.columns[heading]


def read_table(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] | None = None
) -> Table:
    """Reads columns by name. Each mapping gives the headings that a column may have, the preferred one first."""
    expected = " and ".join("/".join(headings) for headings in required.values())
    rows = read_rows(
        path,
        lambda cells: all(has_heading(cells, headings) for headings in required.values()),
        f"a header with the columns {expected}",
    )
    table = _tabled(path, next(rows)[1], rows)
    found = {name: table.heading(*headings) for name, headings in {**required, **(optional or {})}.items()}
    return Table(path, table.lines, {name: table.column(heading) for name, heading in found.items() if heading})


def read_any_table(path: Path, headings: Sequence[str], is_data: Callable[[str], bool], skim: bool = False) -> Table:
    """All the columns of a CSV, JSON Lines or Parquet file.

    A CSV file's header is the widest of its first rows that has one of `headings`. Failing that, it is the row above
    the first with a cell that `is_data`. `skim` reads only the start of a text file, and passes over its faults.
    """
    if path.suffix.lower() == ".parquet":
        return _parquet(path)
    text = _start_of(path) if skim else read_text(path)
    if path.name.lower().removesuffix(".gz").endswith(".jsonl"):
        return _json_lines(path, text)
    tops = {mark: list(itertools.islice(_rows(text[:_START], mark, path), _MAX_TITLE_ROWS)) for mark in _DELIMITERS}
    wide = [(mark, place, cells) for mark, top in tops.items() for place, (_, cells) in enumerate(top) if cells[1:]]
    if named := [row for row in wide if has_heading(row[2], headings)]:
        mark, place, header = max(named, key=lambda row: len(row[2]))
        place += 1
    elif data := next((row for row in wide if any(map(is_data, row[2]))), None):
        mark, place, cells = data
        header = tops[mark][place - 1][1] if place else []
        header = header if len(header) >= len(cells) else [f"column {number + 1}" for number in range(len(cells))]
    else:
        raise _missing_header(path, text, "a column that names images, and one of labels")
    rows = itertools.islice(_rows(text, mark, path), place, None)
    return _tabled(path, header, ((line, cells[: len(header)]) for line, cells in rows) if skim else rows)


def read_rows(
    path: Path, is_first: Callable[[list[str]], bool], expected: str, delimiters: str = _DELIMITERS
) -> Iterator[Row]:
    """The rows that hold anything, from the first that `is_first` accepts; that row also settles the separator."""
    text = read_text(path)
    for delimiter in delimiters:
        rows = _rows(text, delimiter, path)
        for row in itertools.islice(rows, _MAX_TITLE_ROWS):
            if is_first(row[1]):
                return itertools.chain([row], rows)
    raise _missing_header(path, text, expected)


def read_text(path: Path) -> str:
    too_large = UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for a text file.")
    if path.stat().st_size > MAX_BYTES or len(content := _read(path, MAX_BYTES + 1)) > MAX_BYTES:
        raise too_large
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8 ('CSV UTF-8' in Excel).") from error


def table_stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def has_heading(cells: Iterable[str], headings: Iterable[str]) -> bool:
    return not set(map(heading_key, cells)).isdisjoint(map(heading_key, headings))


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "", heading.casefold())


def as_cell(value: object) -> str:
    """A value of a typed table as text. Some tools put a single label in a list."""
    if isinstance(value, list) and len(value) < 2:
        return as_cell(value[0]) if value else ""
    return (
        ""
        if value is None
        else json.dumps(value, default=str)
        if isinstance(value, list | dict)
        else str(value).strip()
    )


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in itertools.chain([header], rows)
    )
    return text.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    content = format_table(header, rows).encode()
    with output(path) as stage:
        stage.write_bytes(gzip.compress(content, mtime=0) if path.suffix.lower() == ".gz" else content)


def _read(path: Path, most: int) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return file.read(most)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked ({error}). Fetch it again.") from error


def _start_of(path: Path) -> str:
    """Its first whole lines. The ASCII in them stays legible in any encoding, which shows what the table is about."""
    content = _read(path, _START)
    content = content if len(content) < _START else content.rpartition(b"\n")[0]
    return io.TextIOWrapper(io.BytesIO(content.replace(b"\0", b"")), "utf-8-sig", "ignore").read()


def _missing_header(path: Path, text: str, expected: str) -> MissingHeader:
    return MissingHeader(f"{path}: expected {expected}, but the file begins {text.strip()[:100].splitlines()[:1]}.")


def _tabled(path: Path, header: list[str], rows: Iterable[Row]) -> Table:
    keys = list(map(heading_key, header))
    places = {heading: place for place, heading in enumerate(header) if keys.index(keys[place]) == place}
    repeated = tuple(key for place, key in enumerate(keys) if keys.index(key) != place)
    table = Table(path, [], {heading: [] for heading in places}, repeated)
    for line, cells in rows:
        if cells == header:  # two files joined end to end
            continue
        table.lines.append(line)
        if len(cells) > len(header):
            raise table.error(-1, "more cells than the header has. Put quotes around a value that holds the separator.")
        for heading, place in places.items():
            table.columns[heading].append(cells[place] if place < len(cells) else "")
    if not table.lines:
        raise UserError(f"{path} has a header but no rows.")
    return table


def _json_lines(path: Path, text: str) -> Table:
    objects = {}
    for line, written in enumerate(text.split("\n"), start=1):
        if written.strip():
            try:
                objects[line] = {**json.loads(written)}
            except (ValueError, TypeError, RecursionError) as error:
                raise UserError(f"{path}, line {line}: expected one JSON object on each line.") from error
    header = list(dict.fromkeys(name for one in objects.values() for name in one))
    return _tabled(path, header, ((line, [as_cell(one.get(name)) for name in header]) for line, one in objects.items()))


def _parquet(path: Path) -> Table:
    """Without the columns that hold images."""
    import pyarrow.parquet  # slow to import

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            header = [field.name for field in file.schema_arrow if "binary" not in str(field.type)]
            columns = {name: list(map(as_cell, cells)) for name, cells in file.read(header).to_pydict().items()}
            return Table(path, list(range(1, file.metadata.num_rows + 1)), columns)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is damaged, or not a Parquet file ({error}). Fetch it again.") from error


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
