"""Works out which column of a table names files, which holds the label and which the split."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tfnoise.data.sources.file_index import is_file_name
from tfnoise.data.sources.folders import means_unlabelled, split_named
from tfnoise.labels.names import composed, folded
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.tables import Table, has_heading

PATH_HEADINGS = ("path", "filepath", "image_path", "filename", "file", "image", "image_name", "image_id", "id")
LABEL_HEADINGS = ("label", "class", "category", "class_name", "labels", "choice")
_SPLIT_HEADINGS = ("split", "set", "subset")
_MARKED_SPLITS = {  # the splits of the rows that such a column marks, and of the others
    ("is_valid", "is_val", "is_validation"): ("val", "train"),
    ("is_test",): ("test", "train"),
    ("is_train", "is_training", "is_training_image"): ("train", "test"),
}
_MARKS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
MISSING = frozenset("na n/a #n/a #na <na> nan -nan null ? -".split())  # as spreadsheets, R and pandas write it
_WHOLE = re.compile(r"(-?\d+)(\.0*)?", re.ASCII)
_ROWS_TRIED = 200

Finder = Callable[[str], list[str]]  # the ids that a cell may mean


class Ambiguous(UserError):
    """Several columns could serve, and a flag must say which."""


class Columns(NamedTuple):
    """The headings that the user has named."""

    path: str | None = None
    label: str | None = None
    split: str | None = None


def named_column(table: Table, name: str) -> str:
    if (heading := table.heading(name)) is None:
        raise UserError(f"{table.path} has no column {name!r}. Its header is {','.join(table.columns)}.")
    return heading


def path_column(table: Table, find: Finder, name: str | None = None) -> str | None:
    """The column whose cells name images. File names count for more than numbers, which any counter could match."""
    if name:
        return named_column(table, name)
    ranks, meanings = {}, {}
    for heading, cells in table.columns.items():
        sample = cells[:: max(1, len(cells) // _ROWS_TRIED)]
        meanings[heading] = [tuple(find(cell)) if cell else () for cell in sample]
        is_known, are_names = has_heading([heading], PATH_HEADINGS), any(map(is_file_name, sample))
        hits = set(meanings[heading]) - {()}
        if hits and (is_known or are_names or len(hits) > max(2, len(sample) / 2)):
            ranks[heading] = are_names, len(hits) > len(set(sample)) / 2, is_known, len(hits)
    best = [heading for heading, rank in ranks.items() if rank == max(ranks.values())]
    known = [heading for name in PATH_HEADINGS for heading in best if has_heading([heading], [name])]
    if not known and len({tuple(meanings[heading]) for heading in best}) > 1:
        raise Ambiguous(f"In {table.path}, {listed(best)} could each name the images. Say which with --path_column.")
    return next(iter(known + best), None)


def split_column(table: Table, taken: Collection[str | None], name: str | None = None) -> str | None:
    if name:
        return named_column(table, name)
    others = [
        heading for heading in table.columns if heading not in taken and not has_heading([heading], LABEL_HEADINGS)
    ]
    known = table.heading(*_SPLIT_HEADINGS, *itertools.chain(*_MARKED_SPLITS))
    if known in others:
        return known
    kinds = {heading: set(map(split_named, set(table.columns[heading]) - {""})) for heading in others}
    found = [heading for heading in others if "train" in kinds[heading] and None not in kinds[heading]]
    if len(found) > 1:
        raise Ambiguous(f"In {table.path}, {listed(found)} could each be the split. Say which with --split_column.")
    return next(iter(found), None)


def read_splits(table: Table, heading: str) -> list[str]:
    marked = next((pair for names, pair in _MARKED_SPLITS.items() if has_heading([heading], names)), None)
    cells, splits = table.column(heading), {}
    for cell in dict.fromkeys(cells):
        if marked and cell.casefold() in _MARKS:
            splits[cell] = marked[not _MARKS[cell.casefold()]]
        elif split := split_named(cell):
            splits[cell] = split
        else:
            raise table.error(cells.index(cell), f"the split is {cell!r}, but must be train, val or test.")
    return [splits[cell] for cell in cells]


def label_columns(table: Table, taken: Collection[str | None], name: str | None = None) -> tuple[list[str], bool]:
    """The columns that may hold the labels, and whether that is sure. Several that are sure are one-hot."""
    if heading := named_column(table, name) if name else table.heading(*LABEL_HEADINGS):
        return [heading], True
    left = [heading for heading in table.columns if heading and heading not in taken]
    marks = [
        heading for heading in left if all(cell.casefold() in _MARKS for cell in set(table.columns[heading]) - {""})
    ]
    if len(marks) > 1 and marks == left:
        return marks, True
    return left, False


def ambiguous_labels(table: Table, candidates: Sequence[str], flag: str = "--label_column") -> UserError:
    if not candidates:
        return UserError(f"{table.path} has no column of labels. Its header is {','.join(table.columns)}.")
    return UserError(
        f"{table.path} has the header {','.join(table.columns)}, so the labels could be in {listed(candidates, 20)}. "
        f"Say which with {flag}."
    )


def label_cells(table: Table, headings: Sequence[str]) -> list[str]:
    """The text of one column, or the heading that each row marks."""
    if len(headings) == 1:
        return table.column(headings[0])
    cells = []
    for row, marks in enumerate(zip(*map(table.column, headings), strict=True)):
        marked = [heading for heading, mark in zip(headings, marks, strict=True) if _MARKS.get(mark.casefold())]
        if len(marked) > 1:
            raise table.error(row, f"it marks {listed(marked)}, but an image has one class. Keep one mark.")
        cells.append("".join(marked))
    return cells


def class_names(columns: Sequence[tuple[Table, list[str]]]) -> dict[str, str | None]:
    """The class that each cell of these columns means, or None for a missing label."""
    cells = {cell for _, column in columns for cell in column}
    blank = {cell for cell in cells if not cell or means_unlabelled(cell)}
    doubtful = {cell for cell in cells if cell.casefold() in MISSING}
    numbers = {cell: whole[1] for cell in cells if (whole := _WHOLE.fullmatch(cell))}
    if cells - blank - doubtful == numbers.keys():
        absent = "-1" if {"0", "1"} <= set(numbers.values()) and "-2" not in numbers.values() else None
        return dict.fromkeys(cells) | {cell: number for cell, number in numbers.items() if number != absent}
    spellings = defaultdict(set)
    for table, column in columns:
        for cell in dict.fromkeys(column):
            if cell in doubtful:
                raise table.error(
                    column.index(cell),
                    f"{cell!r} could be a class or a missing label. Empty the cell, or give the class another name.",
                )
            if cell.startswith(('["', '{"')):
                raise table.error(column.index(cell), f"it has the labels {cell}, but an image has one class.")
            spellings[folded(cell)].add(composed(cell))
    for names in spellings.values():
        if len(names) > 1 and len(min(names)) > 1:  # `a` and `A` are fair classes of handwriting
            raise UserError(
                f"{columns[0][0].path} spells a label in several ways: {listed(sorted(names))}. "
                "Use one spelling, or clearly different names if they are different classes."
            )
    return {cell: None if cell in blank else composed(cell) for cell in cells}
