"""The label set `reviewed`, open for decisions. Several processes may hold it open at once."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.decisions import DROP, UNDECIDED, Decisions, Witnesses, copies_of, verdicts, witnesses_of
from tfnoise.data.people.log import LOG, append, caught_up, folded, put_later, read_log
from tfnoise.data.people.store import State, add_state, find_state, label_column, store_of
from tfnoise.runtime.progress import say
from tfnoise.storage.files import fingerprint, locked

REVIEWED = "reviewed"
OPEN = DROPPED - 1  # in place of a label, for an image without a decision


class Decided(NamedTuple):
    """Some rows of a dataset, and what holds for each. A decision that was taken back leaves who did so, and when."""

    rows: np.ndarray
    labels: np.ndarray  # a class, DROPPED or OPEN
    by: np.ndarray
    at: np.ndarray  # in nanoseconds


class Change(NamedTuple):
    row: int
    label: int
    seen: int  # the decision that the person saw there, or OPEN


def decided_in(dataset: Dataset) -> Decided:
    """Every decision so far."""
    if (state := find_state(dataset, REVIEWED)) is None:
        return Decided(*np.zeros((4, 0), np.int64))
    state = caught_up(state, dataset)
    present = state.decisions.on(dataset)[0]
    return _decided(present, _labels(present, state.about["witnesses"], dataset), np.flatnonzero(present.decided_at))


class Review:
    """`base` names the label set under review: None for the dataset's own, or `reviewed` for the same as last time."""

    def __init__(self, dataset: Dataset, base: str | None) -> None:
        self.dataset = dataset
        state = _opened(dataset, base)
        self._log, self._end, self._witnesses = state.folder / LOG, state.about["log_bytes"], state.about["witnesses"]
        self._present = state.decisions.on(dataset)[0]
        self._labels = _labels(self._present, self._witnesses, dataset)
        self._names = dict(enumerate(dataset.classes)) | {DROPPED: DROP, OPEN: UNDECIDED}
        self._threads = threading.Lock()
        self._revision = 1
        self._revised = (self._present.decided_at > 0).astype(np.int64)  # the revision at which each row last changed
        copies_of(dataset, np.zeros(0, int))  # or the first decision would wait for its index

    def since(self, revision: int) -> tuple[int, Decided]:
        """The present revision, and the rows that have changed after the given one. From 0, that is all."""
        with self._threads:
            self._catch_up()
            return self._revision, _decided(self._present, self._labels, np.flatnonzero(self._revised > revision))

    def decide(self, changes: Sequence[Change], by: str) -> list[int]:
        """Returns once they are on the disk, with the rows that it left alone as someone had decided them unseen."""
        with self._writing():
            refused = [one.row for one in changes if self._labels[one.row] not in (one.seen, one.label)]
            wanted = {one.row: one.label for one in changes if self._labels[one.row] == one.seen != one.label}
            if not wanted:
                return refused
            rows, labels = np.array(list(wanted)), list(wanted.values())
            new = self._present[rows]
            new.given[:] = [self._names[label] for label in self.dataset.examples.labels[rows].tolist()]
            new.labels[:], new.annotators[:] = [self._names[label] for label in labels], by
            new.votes[:] = ""
            new.decided_at[:] = np.maximum(time.time_ns(), new.decided_at + 1)  # a clock may be set back
            new.is_listed[:] = new.labels != UNDECIDED
            # Its copies' rows say that a decision is not about them.
            copies = self._present[np.setdiff1d(copies_of(self.dataset, rows), rows)]
            self._end = append(self._log, self._end, self.dataset.version, new + copies)
            self._present.put(rows, new)
            self._labels[rows] = labels
            self._revise(rows)
            return refused

    def add(self, version: Dataset, rows: Decisions) -> None:
        """Decisions that were made elsewhere, on that version. Each holds unless its picture has a later one."""
        with self._writing():
            append(self._log, self._end, version.version, rows)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._threads, locked(self._log):
            self._catch_up()
            yield

    def _catch_up(self) -> None:
        if self._log.stat().st_size == self._end:
            return
        parts, self._end = read_log(self._log, self._end)
        before = self._present.decided_at.copy()
        for new in parts:
            put_later(self._present, new, self.dataset)
        if len(rows := np.flatnonzero(self._present.decided_at != before)):
            self._labels = _labels(self._present, self._witnesses, self.dataset)
            self._revise(rows)

    def _revise(self, rows: np.ndarray) -> None:
        self._revision += 1
        self._revised[rows] = self._revision


def _opened(dataset: Dataset, base: str | None) -> State:
    """A state that knows this version's ids and classes. It is there before the first decision is."""
    with locked(store_of(dataset)):
        before = find_state(dataset, REVIEWED)
        folder = before.folder if before else store_of(dataset) / REVIEWED / fingerprint(dataset.source, time.time_ns())
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOG).touch()
        about = before.about if before else {"file": str(folder / LOG), "crc": None, "column": None, "sources": []}
        base = about.get("base") if base and base.partition("@")[0] == REVIEWED else base
        witnesses: Witnesses = about.get("witnesses", {})
        decisions, end = folded(before, dataset) if before else (Decisions.about(dataset.files)[:0], 0)
        now = about | {
            "sources": [*(one for one in about["sources"] if one != dataset.source), dataset.source],
            "witnesses": witnesses | witnesses_of(dataset),
            "is_review": True,
            "key": None,
            "version": dataset.version,
            "label_column": label_column(dataset),
            "log_bytes": end,
            "base": base,
        }
        if before and now == about:
            return before
        if before and base != about.get("base"):
            was, becomes = (f"label set {one}" if one else "the source" for one in (about.get("base"), base))
            say(
                f"In {REVIEWED}, undecided images now have the labels of {becomes}, and no longer those of {was}. "
                f"--labels={REVIEWED}@{before.number} is the set as it was."
            )
        return add_state(folder, decisions.renamed(witnesses, dataset), now)


def _labels(present: Decisions, witnesses: Witnesses, dataset: Dataset) -> np.ndarray:
    found = verdicts(present, witnesses, dataset)
    return np.where(found.is_decided & ~found.is_classless, found.labels, OPEN)


def _decided(present: Decisions, labels: np.ndarray, rows: np.ndarray) -> Decided:
    return Decided(rows, labels[rows], present.annotators[rows], present.decided_at[rows])
