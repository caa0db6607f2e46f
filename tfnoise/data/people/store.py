"""Every state of every label set from people. A state is written once, and never changed or removed."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.duplicates import SIGNATURE_BYTES
from tfnoise.data.people.decisions import UNDECIDED, Decisions, has_pictures_of
from tfnoise.runtime.errors import Damaged
from tfnoise.settings.base import default_folders
from tfnoise.storage.files import slug
from tfnoise.storage.records import read_records, write_records

_FOLDER = "@labels"  # no dataset can have this name
_ROWS_PER_RECORD = 65_536
_TEXTS = {
    "id": "ids",
    "given": "given",
    "label": "labels",
    "annotator": "annotators",
    "votes": "votes",
    "written": "written",
}


@dataclass(frozen=True)
class State:
    """`about` has `sources` (where the set was worked on), `file`, `crc`, `column`, `is_review` and `witnesses`.

    A review that `tfnoise review` keeps also has `version` and `label_column` (of the dataset), `log_bytes`, and
    `base`: the label set that its undecided images take their labels from.
    """

    name: str
    folder: Path
    number: int
    decisions: Decisions
    about: dict[str, Any]


def store_of(dataset: Dataset) -> Path:
    """Beside the datasets, unless those are in the cache."""
    data, cache = default_folders()
    return (data if dataset.folder.parent == cache else dataset.folder.parent) / _FOLDER


def find_state(dataset: Dataset, name: str, number: int | None = None) -> State | None:
    """Of the sets of that name: the one made on this source, or else the one with most of its pictures."""
    ranked = []
    for folder in sorted((store_of(dataset) / slug(name)).glob("[!.]*/")):
        if numbers := [one for one in numbers_in(folder) if number in (None, one)]:
            state = read_state(folder, numbers[-1])
            if state.about.get("label_column", label_column(dataset)) != label_column(dataset):
                continue  # the same pictures, sorted by something else
            shared = has_pictures_of(dataset, itertools.chain(*state.about["witnesses"].values())).sum()
            is_own = dataset.source in state.about["sources"]
            shared += 0 if is_own else (state.decisions.on(dataset)[0].labels != UNDECIDED).sum()
            if is_own or shared:
                ranked.append(((is_own, shared), state))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def label_column(dataset: Dataset) -> str | None:
    return dataset.manifest["options"].get("label_column")


def names_in(dataset: Dataset) -> list[str]:
    return [path.name for path in store_of(dataset).glob("[!.]*/") if find_state(dataset, path.name)]


def numbers_in(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("[0-9]*.tfrecord") if path.stem.isdigit())


def read_state(folder: Path, number: int) -> State:
    path, name = _path(folder, number), folder.parent.name
    try:
        about, records = read_records(path)
    except Damaged as error:
        raise Damaged(
            f"{path} is damaged. Move it away to go back to the state before, and import the file again."
        ) from error

    def joined(column: str, kind: Any) -> np.ndarray:
        return np.frombuffer(b"".join(record[column][0] for record in records), kind)

    for record in records:  # release 0.4 stored no votes
        record.setdefault("votes", [b""] * len(record.get("id", ())))
    texts = {
        field: np.array([text.decode() for record in records for text in record.get(column, ())], object)
        for column, field in _TEXTS.items()
    }
    decisions = Decisions(
        **texts,
        is_listed=joined("is_listed", bool),
        decided_at=joined("decided_at", "<i8"),
        hashes=joined("hashes", "<u8").reshape(-1, 2),
        signatures=joined("signatures", np.uint8).reshape(-1, SIGNATURE_BYTES),
    )
    return State(name, folder, number, decisions, about)


def add_state(folder: Path, decisions: Decisions, about: dict[str, Any]) -> State:
    """The caller has locked the store."""

    def record(part: Decisions) -> dict[str, list[bytes]]:
        texts = {column: [text.encode() for text in vars(part)[field]] for column, field in _TEXTS.items()}
        return texts | {name: [values.tobytes()] for name, values in vars(part).items() if name not in _TEXTS.values()}

    number, about = max(numbers_in(folder), default=0) + 1, about | {"stored_at": time.time()}
    starts = range(0, len(decisions) or 1, _ROWS_PER_RECORD)
    write_records(
        _path(folder, number), about, (record(decisions[start : start + _ROWS_PER_RECORD]) for start in starts)
    )
    return State(folder.parent.name, folder, number, decisions, about)


def _path(folder: Path, number: int) -> Path:
    return folder / f"{number:06d}.tfrecord"
