"""Label sets: other labels for a dataset's images, stored beside it and matched by id."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.baking import LABELS_FOLDER
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.records import read_records, write_records
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.files import checksum, locked

DROPPED = -1
_ROWS_PER_RECORD = 65_536


@dataclass(frozen=True)
class LabelSet:
    """Images that it does not cover keep the dataset's labels. The arrays are [N]."""

    name: str
    ids: np.ndarray
    clean: np.ndarray  # the dataset's own labels
    labels: np.ndarray  # or DROPPED
    annotators: np.ndarray | None
    # classes, dataset (its fingerprint), inputs (file to CRC), flags (to make it again), requested_rate, clusters
    about: dict[str, Any]

    @property
    def is_simulated(self) -> bool:
        return self.about["requested_rate"] is not None

    @property
    def realised_rate(self) -> float:
        """The share of the kept images whose label differs from the dataset's."""
        kept = self.labels != DROPPED
        return float((self.labels != self.clean)[kept].sum() / max(1, kept.sum()))

    def applied_to(self, examples: Examples) -> Examples:
        by_id = dict(zip(self.ids, self.labels.tolist(), strict=True))
        labels = np.fromiter(map(by_id.get, examples.ids, examples.labels), np.int64, len(examples))
        return dataclasses.replace(examples, labels=labels)[labels != DROPPED]


def path_of(dataset: Dataset, name: str) -> Path:
    return dataset.folder / LABELS_FOLDER / f"{name}.tfrecord"


def save_label_set(dataset: Dataset, label_set: LabelSet) -> None:
    def record(rows: slice) -> dict[str, list]:
        columns = {"id": label_set.ids, "annotator": label_set.annotators}
        texts = {
            name: [text.encode() for text in column[rows]] for name, column in columns.items() if column is not None
        }
        return texts | {"clean": label_set.clean[rows].tolist(), "label": label_set.labels[rows].tolist()}

    path = path_of(dataset, label_set.name)
    starts = range(0, len(label_set.ids), _ROWS_PER_RECORD)
    with locked(path):
        write_records(path, label_set.about, (record(slice(start, start + _ROWS_PER_RECORD)) for start in starts))


def load_label_set(dataset: Dataset, name: str) -> LabelSet:
    """The set as it was stored, even if it is out of date: see `check_current`."""
    stored = sorted(path.stem for path in (dataset.folder / LABELS_FOLDER).glob("*.tfrecord"))
    if name not in stored:
        raise UserError(
            f"Dataset {dataset.name} has no label set {name!r} (it has: {listed(stored, 20) or 'none'}). "
            "`tfnoise labels` makes one, with --noise or with --import_csv=FILE."
        )
    about, records = read_records(path_of(dataset, name))

    def texts(column: str) -> np.ndarray:
        return np.array([text.decode() for record in records for text in record[column]], object)

    clean, labels = (np.concatenate([record[column] for record in records]) for column in ("clean", "label"))
    return LabelSet(name, texts("id"), clean, labels, texts("annotator") if "annotator" in records[0] else None, about)


def open_stored(dataset: Dataset, name: str) -> LabelSet:
    """A stored set, for use with the dataset as it is now."""
    label_set = load_label_set(dataset, name)
    check_current(dataset, label_set)
    return label_set


def check_current(dataset: Dataset, label_set: LabelSet) -> None:
    changed = [
        file for file, crc in label_set.about["inputs"].items() if Path(file).exists() and checksum(Path(file)) != crc
    ]
    if label_set.about["dataset"] != dataset.fingerprint:
        changed.append(f"dataset {dataset.name}")
    if changed:
        raise UserError(
            f"Label set {label_set.name} is older than a change to {listed(changed)}. Make it again with: "
            f"tfnoise labels --dataset={dataset.name} {' '.join(label_set.about['flags'])}"
        )
