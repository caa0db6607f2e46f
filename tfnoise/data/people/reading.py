"""The rows of a table of people's labels, as they are written."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.decisions import DROP, UNDECIDED
from tfnoise.data.people.voters import named_voters, sure_voters
from tfnoise.data.sources.columns import (
    MISSING,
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
from tfnoise.runtime.progress import say
from tfnoise.settings.base import comma_list
from tfnoise.storage.tables import Table, has_heading, read_any_table

_DROP_WORD, _SURE_DROP, _SURE_CLASS = "drop", "!drop", "class:"
_NO_VOTE = MISSING | {"none", "-1", "-1.0"}
_CLEAN = ("clean", "clean_label")
_ANNOTATOR = ("annotator", "annotator_id", "worker", "worker_id", "rater", "rater_id", "labeller", "labeler")
_NEVER_LABELS = (*_CLEAN, *_ANNOTATOR, "given", "dataset_version", *PATH_HEADINGS)


class Sheet(NamedTuple):
    """A table, and the headings of its columns."""

    table: Table
    path: str
    label: list[str]  # several are one-hot
    given: str | None
    clean: str | None
    annotator: str | None
    holds_votes: bool = False  # several annotators may then label an image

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

    def is_label(self, cell: str) -> bool:
        try:
            return bool(self._name(cell, False))
        except UserError:
            return False

    def is_missing(self, cell: str) -> bool:
        """Blank, or a word such as NA that is no class."""
        return not cell or (cell.casefold() in _NO_VOTE and not self.is_label(cell))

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


def read_sheet(
    path: Path,
    find: Finder,
    reader: LabelReader,
    column: str | None,
    path_heading: str | None = None,
    expects_votes: bool = False,
) -> Sheet:
    """Votes come back with a row for each. With `expects_votes`, any annotator's labels are taken for votes."""
    names = list(filter(None, comma_list(column))) if column else []
    table = read_any_table(
        path, (*PATH_HEADINGS, *filter(None, [column]), *names), lambda cell: is_file_name(cell) or bool(find(cell))
    )
    files = path_column(table, find, path_heading and table.heading(path_heading)) or table.heading(*PATH_HEADINGS)
    if files is None:
        raise UserError(f"No column of {path} names the dataset's images. Its header is {','.join(table.columns)}.")
    annotator = table.heading(*(name for name in _ANNOTATOR if not has_heading([name], names)))
    sheet = Sheet(table, files, [], table.heading("given"), table.heading(*_CLEAN), annotator)
    voters = []
    if column and not table.heading(column):
        voters, column = named_voters(table, names or [column], sheet.annotator), None
        if voters[0] in table.columns:
            return _votes(sheet._replace(label=voters, annotator=None), reader)
    taken = [files, *(heading for heading in table.columns if has_heading([heading], _NEVER_LABELS))]
    labels, is_sure = label_columns(table, taken, column or table.heading("decision"))
    is_one_hot = is_sure and any(map(reader.is_label, labels))  # or else they may be votes for classes 0 and 1
    if labels[1:] and not (is_one_hot or sheet.annotator):
        return _votes(sheet._replace(label=sure_voters(table, labels, reader.is_label, reader.is_missing)), reader)
    if not is_sure and len(labels) != 1:
        raise ambiguous_labels(table, labels, "--column")
    sheet = sheet._replace(label=labels)
    if sheet.holds_decisions and not voters:
        return sheet._replace(given=table.heading("given", "label"))
    if sheet.annotator and (voters or expects_votes or _has_several_annotators(sheet, find)):
        return _votes(sheet, reader, voters)
    return sheet


def _has_several_annotators(sheet: Sheet, find: Finder) -> bool:
    """For any one image."""
    images = {cell: tuple(find(cell)) for cell in set(sheet.cells(sheet.path))}
    pairs = set(zip(map(images.get, sheet.cells(sheet.path)), sheet.cells(sheet.annotator), strict=True))
    return len(pairs) > len(set(images.values()))


def _votes(sheet: Sheet, reader: LabelReader, chosen: Collection[str] = ()) -> Sheet:
    """With a row for each vote. Where no column names the annotators, each column of labels is one."""
    table, given = sheet.table, sheet.cells(sheet.given)
    if sheet.annotator:
        cast = list(zip(itertools.count(), sheet.cells(sheet.annotator), label_cells(table, sheet.label)))
    else:
        cast = sorted(
            (row, who, cell) for who in sheet.label for row, cell in enumerate(table.column(who)) if cell or given[row]
        )
    everyone = {who for _, who, _ in cast}
    if clean := {who for who in everyone.intersection(chosen or everyone) if has_heading([who], _CLEAN)}:
        say(f"The labels of {listed(sorted(clean))} are the dataset's own, so they do not vote.")
    voters = set(chosen or everyone) - clean
    labels = {cell: cell for cell in {cell for _, _, cell in cast} if not reader.is_missing(cell)}
    cast = [
        (row, who, labels.get(cell, "")) for row, who, cell in cast if who in voters and (cell in labels or given[row])
    ]
    if not cast:
        raise UserError(f"{table.path} has no votes: its labels are all blank.")
    rows, annotators, cells = map(list, zip(*cast, strict=True))
    shared = {"id": sheet.cells(sheet.path), "given": given, "clean": sheet.cells(sheet.clean)}
    columns = {name: [column[row] for row in rows] for name, column in shared.items()}
    long = Table(table.path, [table.lines[row] for row in rows], columns | {"label": cells, "annotator": annotators})
    return Sheet(long, "id", ["label"], sheet.given and "given", sheet.clean and "clean", "annotator", True)
