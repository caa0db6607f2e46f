"""The decisions of a review as they are made: lines that are only ever added to a file beside a label set's states.

A state takes too long to write for each key that is pressed. So a state says how many bytes of the log it holds, and
whoever reads the set folds the rest into a new state.
"""

import dataclasses
import itertools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.people.decisions import UNDECIDED, Decisions, copies_of
from tfnoise.data.people.store import State, add_state, numbers_in, read_state, store_of
from tfnoise.data.pictures import Files, Pictures
from tfnoise.runtime.progress import say
from tfnoise.storage.files import locked

LOG = "decisions.jsonl"


def append(path: Path, end: int, version: str, rows: Decisions) -> int:
    """Puts one line on the disk, and returns the log's new end. The caller has locked the log and read it to `end`."""
    columns = (rows.ids, rows.given, rows.labels, rows.annotators, rows.decided_at.tolist(), rows.hashes.tolist())
    written = [
        {"id": image, "given": given, "label": label, "by": by, "at": at, "hashes": hashes, "looks": looks.hex()}
        for image, given, label, by, at, hashes, looks in zip(*columns, map(bytes, rows.signatures), strict=True)
    ]
    line = json.dumps({"version": version, "rows": written}).encode() + b"\n"
    with path.open("ab") as file:
        file.truncate(end)  # a line that a crash cut short was never shown as made
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
    return end + len(line)


def read_log(path: Path, start: int) -> tuple[list[Decisions], int]:
    """The decisions from `start` on, in a part for each version of the dataset; and the end of the last whole line."""
    with path.open("rb") as file:
        file.seek(start)
        *lines, _ = file.read().split(b"\n")
    versions: dict[str, dict[str, dict[str, Any]]] = {}
    for line in lines:
        try:
            batch = json.loads(line)
        except ValueError:
            say(f"A line of {path} is damaged, and its decisions are passed over.")
            continue
        latest = versions.setdefault(batch["version"], {})
        latest |= {row["id"]: row for row in batch["rows"] if row["at"] >= latest.get(row["id"], row)["at"]}
    return [_decisions(list(rows.values())) for rows in versions.values()], start + sum(len(one) + 1 for one in lines)


def put_later(present: Decisions, new: Decisions, dataset: Dataset) -> tuple[np.ndarray, Decisions]:
    """Of two decisions on one picture, `present` is left with the later.

    Returns a mask of the dataset's images that `new` has a row for, and the rows whose pictures it lacks.
    """
    said, has_row, gone = new.on(dataset)
    edited_at = dataset.times("labelled_at")
    is_after_an_edit = (edited_at > 0) & (edited_at < said.decided_at)
    said.given[is_after_an_edit] = dataset.files.labels[is_after_an_edit]
    is_later = said.decided_at > present.decided_at
    present.put(is_later, said[is_later])
    return has_row, gone


def folded(state: State, dataset: Dataset) -> tuple[Decisions, int]:
    """A state's decisions and those logged since, under the dataset's ids; and how much of the log that is."""
    present, has_row, absent = state.decisions.on(dataset)
    parts, end = read_log(state.folder / LOG, _bytes_held(state))
    for new in parts:
        touched, gone = put_later(present, new, dataset)
        has_row |= touched
        absent += gone
    has_row[copies_of(dataset, np.flatnonzero(present.decided_at))] = True
    order = np.argsort(absent.decided_at, kind="stable").tolist()
    latest = {(absent.ids[row], absent.hashes[row, 0]): row for row in order}
    return present[has_row] + absent[np.array(list(latest.values()), int)], end


def caught_up(state: State, dataset: Dataset) -> State:
    """The set's latest state, once that holds the whole log. Where none can be written, it has the number 0."""
    if not (log := state.folder / LOG).exists() or log.stat().st_size == _bytes_held(state):
        return state
    if not os.access(state.folder, os.W_OK):
        return State(state.name, state.folder, 0, folded(state, dataset)[0], state.about)
    with locked(store_of(dataset)):
        state = read_state(state.folder, numbers_in(state.folder)[-1])
        decisions, end = folded(state, dataset)
        if end == _bytes_held(state):
            return state
        return add_state(state.folder, decisions, state.about | {"log_bytes": end, "key": None})


def _bytes_held(state: State) -> int:
    """A state that an import made holds as much as the one before it."""
    earlier = (read_state(state.folder, one) for one in reversed(numbers_in(state.folder)) if one < state.number)
    return next((one.about["log_bytes"] for one in itertools.chain([state], earlier) if "log_bytes" in one.about), 0)


def _decisions(rows: list[dict[str, Any]]) -> Decisions:
    ids, given, labels, by = (np.array([row[key] for row in rows], object) for key in ("id", "given", "label", "by"))
    pictures = Pictures.of([row["hashes"] for row in rows], (bytes.fromhex(row["looks"]) for row in rows))
    made = {"is_listed": labels != UNDECIDED, "decided_at": np.array([row["at"] for row in rows], np.int64)}
    return dataclasses.replace(Decisions.about(Files(ids, given, pictures)), labels=labels, annotators=by, **made)
