"""Label sets: other labels for the images of one version of a dataset."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.storage.files import locked
from tfnoise.storage.records import read_records, write_records

DROPPED = -1
LABELS_FOLDER = "labels"
_ROWS_PER_RECORD = 65_536


@dataclass(frozen=True)
class LabelSet:
    """Images that it does not cover keep the dataset's labels. The arrays are [N]."""

    name: str
    ids: np.ndarray
    clean: np.ndarray  # the dataset's own labels
    labels: np.ndarray  # or DROPPED
    annotators: np.ndarray | None
    # classes, dataset (its fingerprint), inputs (file to CRC), flags (to make it again), requested_rate, clusters;
    # and for people's labels, the number of their state and whether they are a review
    about: dict[str, Any]

    @property
    def is_simulated(self) -> bool:
        return self.about["requested_rate"] is not None

    def applied_to(self, examples: Examples) -> Examples:
        by_id = dict(zip(self.ids, self.labels.tolist(), strict=True))
        labels = np.fromiter(map(by_id.get, examples.ids, examples.labels, strict=True), np.int64, len(examples))
        return dataclasses.replace(examples, labels=labels)[labels != DROPPED]


def path_of(dataset: Dataset, name: str) -> Path:
    return dataset.folder / LABELS_FOLDER / f"{name}.tfrecord"


def write_label_set(path: Path, label_set: LabelSet) -> None:
    def record(rows: slice) -> dict[str, list]:
        columns = {"id": label_set.ids, "annotator": label_set.annotators}
        texts = {
            name: [text.encode() for text in column[rows]] for name, column in columns.items() if column is not None
        }
        return texts | {"clean": label_set.clean[rows].tolist(), "label": label_set.labels[rows].tolist()}

    starts = range(0, len(label_set.ids) or 1, _ROWS_PER_RECORD)
    with locked(path):
        write_records(
            path,
            label_set.about | {"name": label_set.name},
            (record(slice(start, start + _ROWS_PER_RECORD)) for start in starts),
        )


def read_label_set(path: Path, name: str | None = None) -> LabelSet:
    about, records = read_records(path)

    def texts(column: str) -> np.ndarray:
        return np.array([text.decode() for record in records for text in record.get(column, ())], object)

    clean, labels = (
        np.array([one for record in records for one in record.get(column, ())], np.int64)
        for column in ("clean", "label")
    )
    annotators = texts("annotator") if "annotator" in records[0] else None
    own_name = about.pop("name", path.stem)
    return LabelSet(name or own_name, texts("id"), clean, labels, annotators, about)
