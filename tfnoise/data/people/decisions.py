"""What people have said about pictures, and what that means for a dataset as it is now."""

import dataclasses
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.duplicates import group_copies
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.pictures import Files, Pictures, follow
from tfnoise.labels.names import ClassIndex, renamed_classes

UNDECIDED, DROP = "", "\0drop"  # in place of a class's name
_WITNESSES = 16

Witnesses = dict[str, list[int]]  # hashes of a few pictures of each class, by which it is known under a new name


@dataclass(frozen=True)
class Decisions:
    """One row for each file. An undecided row keeps a file from being taken for a decided copy of it."""

    ids: np.ndarray
    given: np.ndarray  # the source's label when the decision was made
    labels: np.ndarray
    annotators: np.ndarray
    votes: np.ndarray  # where several people gave labels: a JSON object of each one's. `labels` has the majority's
    written: np.ndarray  # its lines in the last file that was imported, if it had any
    is_listed: np.ndarray
    decided_at: np.ndarray  # in nanoseconds
    hashes: np.ndarray
    signatures: np.ndarray

    @classmethod
    def about(cls, files: Files) -> Decisions:
        """None made yet."""
        count = len(files.ids)
        labels, annotators, votes, written = np.full((4, count), "", object)
        zeros = np.zeros(count, bool), np.zeros(count, np.int64)
        return cls(files.ids, files.labels.copy(), labels, annotators, votes, written, *zeros, **vars(files.pictures))

    @property
    def files(self) -> Files:
        return Files(self.ids, self.given, Pictures(self.hashes, self.signatures))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray | slice) -> Decisions:
        return Decisions(**{name: column[rows] for name, column in vars(self).items()})

    def __add__(self, other: Decisions) -> Decisions:
        return Decisions(**{name: np.concatenate([column, vars(other)[name]]) for name, column in vars(self).items()})

    def put(self, rows: np.ndarray, others: Decisions) -> None:
        """Gives these rows what the others say."""
        for name in ("given", "labels", "annotators", "votes", "written", "is_listed", "decided_at"):
            vars(self)[name][rows] = vars(others)[name]

    def renamed(self, witnesses: Witnesses, dataset: Dataset) -> Decisions:
        """With each class under the name that it has now."""
        places = _places({*self.given, *self.labels, *witnesses} - {UNDECIDED, DROP}, witnesses, dataset)
        names = {name: dataset.classes[place] for name, place in places.items()}
        given, labels = (
            np.array([names.get(name, name) for name in column], object) for column in (self.given, self.labels)
        )
        votes = self.votes.copy()
        for row in np.flatnonzero(votes) if any(old != new for old, new in names.items()) else ():
            votes[row] = json.dumps({who: names.get(name, name) for who, name in json.loads(votes[row]).items()})
        return dataclasses.replace(self, given=given, labels=labels, votes=votes)

    def on(self, dataset: Dataset) -> tuple[Decisions, np.ndarray, Decisions]:
        """A row for each of the dataset's images, a mask of those that had one, and the rows whose picture it lacks."""
        # Of two equal files, one kept and one dropped, a third takes after the one that was kept.
        ordered = self[np.argsort(self.labels == DROP, kind="stable")]
        rows, present = follow(ordered.files, dataset.files), Decisions.about(dataset.files)
        present.put(rows >= 0, ordered[rows[rows >= 0]])
        return present, rows >= 0, ordered[np.setdiff1d(np.arange(len(self)), rows)]


class Verdicts(NamedTuple):
    """For each of a dataset's images."""

    labels: np.ndarray  # or DROPPED
    is_overruled: np.ndarray  # by a later edit to the source
    is_classless: np.ndarray  # put in a class that the dataset no longer has, and so left out
    is_decided: np.ndarray  # by a decision that still holds


def verdicts(present: Decisions, witnesses: Witnesses, dataset: Dataset) -> Verdicts:
    """Of a decision and an edit to the source, the later wins."""
    own, classless = dataset.examples.labels, DROPPED - 1
    places = _places({*present.given, *present.labels} - {UNDECIDED, DROP}, witnesses, dataset) | {DROP: DROPPED}
    given, decided = (
        np.array([places.get(name, classless) for name in names]) for names in (present.given, present.labels)
    )
    is_decided = present.labels != UNDECIDED
    is_overruled = is_decided & ((given != own) | (dataset.times("labelled_at") > present.decided_at))
    labels = np.where(is_decided & ~is_overruled, decided, own)
    is_overruled &= decided != own
    return Verdicts(labels.clip(DROPPED), is_overruled, labels == classless, is_decided & ~is_overruled)


def witnesses_of(dataset: Dataset) -> Witnesses:
    labels, found = dataset.examples.labels, {}
    order = np.argsort(labels, kind="stable")
    for name, rows in zip(
        dataset.classes,
        np.split(order, np.searchsorted(labels[order], np.arange(1, len(dataset.classes)))),
        strict=True,
    ):
        found[name] = dataset.pictures.hashes[rows[:: max(1, len(rows) // _WITNESSES)][:_WITNESSES]].ravel().tolist()
    return found


def has_pictures_of(dataset: Dataset, hashes: Iterable[int]) -> np.ndarray:
    return np.isin(dataset.pictures.hashes, np.fromiter(hashes, np.uint64)).sum(axis=1) > 0


def _places(names: set[str], witnesses: Witnesses, dataset: Dataset) -> dict[str, int]:
    """Each class's index: by its name, unless its pictures show that it has another now."""
    index, labels = ClassIndex(dataset.classes), dataset.examples.labels
    rows = dict(zip(dataset.pictures.hashes.ravel().tolist(), labels.repeat(2).tolist(), strict=True))
    now = {name: [dataset.classes[rows[one]] for one in hashes if one in rows] for name, hashes in witnesses.items()}
    renames = renamed_classes(now, dataset.classes)
    return {name: place for name in names if (place := index.find(renames.get(name, name))) is not None}


def with_copies(dataset: Dataset, mask: np.ndarray) -> np.ndarray:
    """Those images, and all that could later be mistaken for them."""
    groups = group_copies(dataset.pictures.signatures)[0]
    return np.isin(groups, groups[mask])


def copies_of(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The same by rows, from the copies that the bake found, which is quick enough for each key that is pressed."""
    groups = _copy_groups(dataset)
    touched = {groups[row][0]: groups[row] for row in rows.tolist() if row in groups}
    return np.unique(np.concatenate([rows, *touched.values()]))


@functools.lru_cache(maxsize=4)
def _copy_groups(dataset: Dataset) -> dict[int, list[int]]:
    rows = {image: row for row, image in enumerate(dataset.examples.ids)}
    groups = ([rows[image] for image in copies] for copies in dataset.manifest["copies"])
    return {row: group for group in groups for row in group}
