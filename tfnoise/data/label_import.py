"""People's labels from a CSV file, as a label set."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import DROPPED, LabelSet, load_label_set, path_of
from tfnoise.data.sources.image_tables import LABEL_HEADINGS, PATH_HEADINGS
from tfnoise.labels.names import ClassIndex, composed
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.files import checksum, fingerprint, slug
from tfnoise.storage.tables import Table, read_table

DROP = "drop"
_INTEGER = re.compile(r"(\d+)(\.0*)?", re.ASCII)


def import_labels(dataset: Dataset, path: Path, column: str | None) -> LabelSet:
    """A label is a class's name or index, or `drop`. A blank keeps the `given` column's label, or the dataset's."""
    table = read_table(
        path,
        {"id": ("id", *PATH_HEADINGS, "image_id"), "label": (column,) if column else ("decision", *LABEL_HEADINGS)},
        {
            "clean": ("clean",),
            "given": ("given",) if column and column.casefold() != "decision" else ("given", "label"),
            "annotator": ("annotator",),
        },
    )
    ids = np.concatenate([dataset.train.ids, dataset.test.ids])
    rows = _rows_of(table, ids, dataset.name)
    clean = np.concatenate([dataset.train.labels, dataset.test.labels])[rows]
    if "clean" in table.columns:  # the only sign that ids count the images in another order
        for row in np.flatnonzero(_labels(table, "clean", dataset.classes, clean) != clean)[:1]:
            raise table.error(
                row,
                f"the clean label is {table.columns['clean'][row]!r}, but the dataset has "
                f"{dataset.classes[clean[row]]!r}. The file is for other images, or for another order of them. "
                "If not, remove the clean column.",
            )
    given = _labels(table, "given", dataset.classes, clean) if "given" in table.columns else clean
    labels = _labels(table, "label", dataset.classes, given)
    firsts = _first_rows(table, rows, labels)
    annotators = np.array(table.columns["annotator"], object)[firsts] if "annotator" in table.columns else None
    about = {
        "classes": dataset.classes,
        "dataset": dataset.fingerprint,
        "inputs": {str(path): checksum(path)},
        "flags": [f"--import_csv={path}", *([f"--column={column}"] if column else [])],
        "requested_rate": None,
        "clusters": [],
    }
    return LabelSet(
        _free_name(dataset, path, column), ids[rows[firsts]], clean[firsts], labels[firsts], annotators, about
    )


def _free_name(dataset: Dataset, path: Path, column: str | None) -> str:
    """Importing a file again replaces its set; another file of the same name must not."""
    name = slug(f"{path.stem}-{column}" if column else path.stem)
    if path_of(dataset, name).exists() and str(path) not in load_label_set(dataset, name).about["inputs"]:
        return f"{name}-{fingerprint(path)[:6]}"
    return name


def _rows_of(table: Table, ids: np.ndarray, dataset: str) -> np.ndarray:
    """Where each of the table's ids is in `ids`. An id may be a Windows path, or have more folders before it."""
    places = {image: row for row, image in enumerate(ids)}

    def find(written: str) -> int:
        parts = PurePosixPath(composed(written).replace("\\", "/")).parts
        if number := _INTEGER.fullmatch(written):
            parts = (number.group(1),)
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((places[tail] for tail in tails if tail in places and not (tail.isdigit() and len(parts) > 1)), -1)

    rows = np.array([places[image] if image in places else find(image) for image in table.columns["id"]])
    if len(unknown := np.flatnonzero(rows < 0)):
        raise table.error(
            unknown[0],
            f"dataset {dataset} has no image {table.columns['id'][unknown[0]]!r} ({len(unknown)} ids are unknown). "
            f"Its ids look like {ids[0]!r}.",
        )
    return rows


def _labels(table: Table, column: str, classes: Sequence[str], blank: np.ndarray) -> np.ndarray:
    index = ClassIndex(classes)
    # Where the classes are themselves numbers, a number is always a name.
    by_number = not any(_INTEGER.fullmatch(name) for name in classes)
    numbered = {int(name): place for place, name in enumerate(classes) if name.isascii() and name.isdigit()}

    def parse(cell: str) -> int | None:
        if (place := index.find(cell)) is not None:
            return place
        if number := _INTEGER.fullmatch(cell):
            value = int(number.group(1))
            return (value if value < len(classes) else None) if by_number else numbered.get(value)
        return DROPPED if cell.casefold() == DROP else None

    cells = table.columns[column]
    parsed = {cell: parse(cell) for cell in dict.fromkeys(cells) if cell}
    for cell in (cell for cell, label in parsed.items() if label is None):
        raise table.error(
            cells.index(cell),
            f"{cell!r} is not a class. Write one of {listed(classes)}, "
            f"{f'an index from 0 to {len(classes) - 1}, ' if by_number else ''}or {DROP}.",
        )
    return np.fromiter(map(parsed.get, cells, blank), np.int64, len(cells))


def _first_rows(table: Table, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's first row. A repeat must agree with it."""
    _, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
    if len(clashes := np.flatnonzero(labels != labels[firsts][inverse])):
        row = clashes[0]
        earlier = table.lines[firsts[inverse[row]]]
        raise UserError(
            f"{table.path}, lines {earlier} and {table.lines[row]}: "
            f"two labels for {table.columns['id'][row]}. Keep one."
        )
    return firsts
