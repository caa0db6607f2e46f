"""Adds the decisions that someone saved from `report.html`, or wrote into `issues.csv`, to the label set `reviewed`."""

import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.people.decisions import UNDECIDED, Decisions, copies_of
from tfnoise.data.people.past import Past
from tfnoise.data.people.reading import LabelReader
from tfnoise.data.people.reviewed import OPEN, Review
from tfnoise.data.sources.file_index import is_file_name
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.storage.tables import Table, read_any_table, read_table

_OPTIONAL = ("annotator", "decided_at", "dataset_version", "file_hash")
_HAS_TWINS = "*"

Place = tuple[Dataset, int]


class Added(NamedTuple):
    """Counts of a file's decisions."""

    added: int
    replaced: int  # an earlier one
    known: int  # the set had the same, or a later one


def file_hashes(dataset: Dataset, rows: np.ndarray) -> list[str]:
    """As a page writes them. The letter keeps a spreadsheet from reading a number; identical files are marked."""
    hashes = dataset.pictures.hashes[:, 0]
    distinct, counts = np.unique(hashes, return_counts=True)
    twins = set(distinct[counts > 1].tolist())
    return [f"h{one:016x}{_HAS_TWINS * (one in twins)}" for one in hashes[rows].tolist()]


def add_saved(dataset: Dataset, path: Path, base: str | None) -> Added:
    """Nothing is stored unless the whole file can be read. `base` is as for a `Review`."""
    table = read_table(path, {"id": ["id"], "decision": ["decision"]}, {name: [name] for name in _OPTIONAL})
    cells = {name: [""] * len(table.lines) for name in _OPTIONAL} | table.columns
    # A time beside a blank is a decision that was taken back.
    rows = [row for row, said in enumerate(zip(cells["decision"], cells["decided_at"], strict=True)) if any(said)]
    if not rows:
        raise UserError(f"{path} holds no decisions: its decision column is blank.")
    past, saved_at = Past(dataset), min(path.stat().st_mtime_ns, time.time_ns())
    places = _places(table, rows, past, saved_at)
    if not places:
        raise UserError(f"Dataset {dataset.name} has none of the images in {path}. Is the file about another dataset?")
    if unknown := [cells["id"][row] for row in rows if row not in places]:
        say(f"Passed over, as they name no one image of {dataset.name} ({len(unknown):,}): {listed(unknown, 5)}.")
    reader = LabelReader(dataset.classes, {name for version in past.versions for name in version.classes})
    labels = dict(zip(places, reader.read(table, cells["decision"], list(places), True), strict=True))
    times = {row: _time(table, row, cells["decided_at"][row], saved_at) for row in places}

    chosen: dict[Dataset, dict[int, int]] = defaultdict(dict)
    for row in sorted(places, key=times.__getitem__):
        version, place = places[row]
        if times[other := chosen[version].get(place, row)] == times[row] and labels[other] != labels[row]:
            raise table.error(row, f"line {table.lines[other]} has another decision on {cells['id'][row]}. Keep one.")
        chosen[version][place] = row

    review = Review(dataset, base)
    revision, before = review.since(0)
    for version, said in chosen.items():
        new = Decisions.about(version.files)
        for place, row in said.items():
            new.labels[place], new.annotators[place] = labels[row], cells["annotator"][row] or path.name
            new.decided_at[place], new.is_listed[place] = times[row], labels[row] != UNDECIDED
        review.add(version, new[copies_of(version, np.array(list(said)))])
    after = review.since(revision)[1]
    was = dict(zip(before.rows.tolist(), before.labels.tolist(), strict=True))
    changed = [
        was.get(row, OPEN) for row, label in zip(after.rows, after.labels, strict=True) if was.get(row, OPEN) != label
    ]
    return Added(changed.count(OPEN), len(changed) - changed.count(OPEN), max(0, len(places) - len(changed)))


def _places(table: Table, rows: list[int], past: Past, saved_at: int) -> dict[int, Place]:
    """The picture that each row means, as a row of some version. Those that no version had are left out."""
    ids, hashes = table.columns["id"], table.columns.get("file_hash", [""] * len(table.lines))
    places: dict[int, Place] = {}
    named = table.columns.get("dataset_version", [""] * len(ids))
    for version in past.versions if any(hashes) else ():
        own = file_hashes(version, version.examples.row)
        exact = {
            (image, one.rstrip(_HAS_TWINS)): place
            for place, (image, one) in enumerate(zip(version.examples.ids, own, strict=True))
        }
        single = {one: place for place, one in enumerate(own) if not one.endswith(_HAS_TWINS)}
        for row in rows:
            place = exact.get((ids[row], hashes[row].rstrip(_HAS_TWINS)), single.get(hashes[row]))
            if place is not None and (row not in places or named[row] == f"v{version.version}"):
                places[row] = version, place
    by_id = {row: found[0] for row in rows if not hashes[row] and len(found := past.find(ids[row])) == 1}
    if by_id:
        subject = past.subject_of(read_any_table(table.path, ["id"], is_file_name), ids)
        places |= zip(by_id, past.places(list(by_id.values()), saved_at, subject), strict=True)
    return places


def _time(table: Table, row: int, cell: str, saved_at: int) -> int:
    """In nanoseconds. A clock that runs fast must not put a decision beyond the reach of later ones."""
    try:
        at = round(datetime.fromisoformat(cell).timestamp() * 1000) * 10**6 if cell else saved_at
    except (ValueError, OverflowError, OSError) as error:
        raise table.error(row, f"{cell!r} is not a time such as 2026-05-03T14:30:00Z. Mend or clear it.") from error
    return at if 0 < at <= time.time_ns() else saved_at
