"""The rows of a table of people's labels, as they are written."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.decisions import DROP, UNDECIDED
from tfnoise.data.sources.columns import (
    PATH_HEADINGS,
    Finder,
    ambiguous_labels,
    label_cells,
    label_columns,
    path_column,
)
from tfnoise.data.sources.file_index import INTEGER, is_file_name
from tfnoise.labels.names import ClassIndex, has_two_orders
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.tables import Table, has_heading, read_any_table

_DROP_WORD, _SURE_DROP, _SURE_CLASS = "drop", "!drop", "class:"
_CLEAN = ("clean", "clean_label")
_NEVER_LABELS = (*_CLEAN, "given", "annotator", "dataset_version", *PATH_HEADINGS)


class Sheet(NamedTuple):
    """A table, and the headings of its columns."""

    table: Table
    path: str
    label: list[str]  # several are one-hot
    given: str | None
    clean: str | None
    annotator: str | None

    @property
    def is_review(self) -> bool:
        return self.holds_decisions or self.given is not None

    @property
    def holds_decisions(self) -> bool:
        return has_heading(self.label, ["decision"])

    @property
    def lines(self) -> list[str]:
        """All that each row says, as one text."""
        columns = (
            self.cells(self.path),
            label_cells(self.table, self.label),
            *map(self.cells, (self.given, self.annotator)),
        )
        return list(map("\0".join, zip(*columns, strict=True)))

    def cells(self, heading: str | None) -> list[str]:
        return self.table.column(heading) if heading else [""] * len(self.table.lines)


def read_sheet(path: Path, find: Finder, column: str | None, path_heading: str | None = None) -> Sheet:
    table = read_any_table(
        path, (*PATH_HEADINGS, *filter(None, [column])), lambda cell: is_file_name(cell) or bool(find(cell))
    )
    files = path_column(table, find, path_heading and table.heading(path_heading)) or table.heading(*PATH_HEADINGS)
    if files is None:
        raise UserError(f"No column of {path} names the dataset's images. Its header is {','.join(table.columns)}.")
    taken = [files, *(heading for heading in table.columns if has_heading([heading], _NEVER_LABELS))]
    labels, is_sure = label_columns(table, taken, column or table.heading("decision"))
    if not is_sure and len(labels) != 1:
        raise ambiguous_labels(table, labels, "--column")
    given = table.heading("given", *(["label"] if has_heading(labels, ["decision"]) else []))
    return Sheet(table, files, labels, given, table.heading(*_CLEAN), table.heading("annotator"))


def label_words(classes: Sequence[str], as_decisions: bool = False) -> dict[int, str]:
    """How each label is written. Beside a class called drop, both that and a dropped image are spelt out."""
    words = dict(enumerate(classes)) | {DROPPED: _DROP_WORD}
    if (place := ClassIndex(classes).find(_DROP_WORD)) is not None:
        words |= {DROPPED: _SURE_DROP, place: _SURE_CLASS * as_decisions + classes[place]}
    return words


class LabelReader:
    """A label is a class's name or index, or `drop`. `former` are names that the classes have had."""

    def __init__(self, classes: Sequence[str], former: Collection[str]) -> None:
        self._classes, self._former, self._index = classes, former, ClassIndex(classes)
        # Where the classes are themselves numbers, a number is always a name.
        self._by_number = not any(INTEGER.fullmatch(name) for name in classes)
        self._numbered = {int(name): name for name in classes if name.isascii() and name.isdigit()}

    def read(self, table: Table, cells: list[str], rows: Sequence[int], as_decisions: bool = False) -> np.ndarray:
        """The class's name, `DROP` or `UNDECIDED` for each of these rows."""
        names = {"": UNDECIDED}
        for row in (row for row in rows if cells[row] not in names):
            try:
                names[cells[row]] = self._name(cells[row], as_decisions)
            except UserError as error:
                raise table.error(row, str(error)) from error
        return np.array([names[cells[row]] for row in rows], object)

    def _name(self, cell: str, as_decision: bool) -> str:
        classes, place = self._classes, self._index.find(cell)
        if place is not None and as_decision and cell.casefold() == _DROP_WORD:
            raise UserError(
                f"{cell!r} could mean the class or leaving the image out. Write {_SURE_CLASS}{cell} or {_SURE_DROP}."
            )
        if (place := self._index.find(cell.removeprefix(_SURE_CLASS)) if place is None else place) is not None:
            return classes[place]
        if cell.casefold() in (_DROP_WORD, _SURE_DROP):
            return DROP
        if number := INTEGER.fullmatch(cell):
            if self._by_number and has_two_orders(classes):
                raise UserError(
                    f"the number {cell} could count the classes as text or as numbers sort. Write its name."
                )
            if (
                name := dict(enumerate(classes)).get(int(number[1]))
                if self._by_number
                else self._numbered.get(int(number[1]))
            ):
                return name
        if cell in self._former:
            return cell
        index = f"an index from 0 to {len(classes) - 1}, " if self._by_number else ""
        raise UserError(f"{cell!r} is not a class. Write one of {listed(classes)}, {index}or {_DROP_WORD}.")
