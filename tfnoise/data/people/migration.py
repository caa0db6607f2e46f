"""Brings people's label sets of format 1, which lay in the dataset and went by id, into the store."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import LABELS_FOLDER, LabelSet, read_label_set
from tfnoise.data.people.decisions import DROP, UNDECIDED, Decisions, with_copies, witnesses_of
from tfnoise.data.people.store import add_state, numbers_in, store_of
from tfnoise.data.pictures import Files, Pictures
from tfnoise.data.versions import find_version, latest
from tfnoise.runtime.errors import Damaged
from tfnoise.settings.base import default_folders
from tfnoise.storage.files import checksum, fingerprint, locked, slug

_DONE = ".kept"


def keep_old_label_sets(dataset: Dataset) -> None:
    """The old files stay as they are: the runs that began on them resume from them."""
    folder = dataset.folder / LABELS_FOLDER
    if not folder.is_dir() or (folder / _DONE).exists():
        return
    with locked(store_of(dataset)):
        for path in sorted(folder.glob("[!.]*.tfrecord")):
            place = store_of(dataset) / path.stem / fingerprint(dataset.source, checksum(path))
            with suppress(Damaged):  # it is named when someone asks for it
                if not numbers_in(place) and not (old := read_label_set(path)).is_simulated:
                    _keep(old, find_version(dataset.folder, old.about["dataset"]) or dataset, place, checksum(path))
    (folder / _DONE).touch()


def keep_old_label_sets_called(name: str, dataset: Dataset) -> None:
    """Also those of other datasets, as this one's source may have been moved or copied since."""
    folders = default_folders() if dataset.folder.parent in default_folders() else [dataset.folder.parent]
    for path in (path for folder in folders for path in folder.glob(f"[!.]*/{LABELS_FOLDER}/{slug(name)}.tfrecord")):
        if not (path.parent / _DONE).exists() and (owner := latest(path.parents[1])):
            keep_old_label_sets(owner)


def _keep(old: LabelSet, dataset: Dataset, place: Path, key: int) -> None:
    """Where the set is older than the dataset, an id counts only if its image still has the label that it had."""
    names = np.array([*old.about["classes"], DROP], object)
    stored = Decisions.about(Files(old.ids, names[old.clean], Pictures.unknown(len(old.ids))))
    stored.is_listed[:], stored.decided_at[:] = (
        True,
        max(1, dataset.baked_at if old.about["dataset"] != dataset.fingerprint else 0),
    )
    stored.labels[:] = np.where(old.labels == old.clean, UNDECIDED, names[old.labels])
    stored.annotators[:] = "" if old.annotators is None else old.annotators
    present, places = Decisions.about(dataset.files), {image: row for row, image in enumerate(dataset.files.ids)}
    rows = np.array([places.get(image, -1) for image in old.ids])
    is_found = (rows >= 0) & (present.given[rows] == stored.given)
    present.put(rows[is_found], stored[is_found])
    ((file, crc),), flags = old.about["inputs"].items(), old.about["flags"]
    column = next((flag.partition("=")[2] for flag in flags if flag.startswith("--column=")), None)
    about = {
        "sources": [dataset.source],
        "file": file,
        "crc": crc,
        "column": column,
        "is_review": (column or "").casefold() == "decision" or old.name.startswith(("issues", "decisions")),
        "witnesses": witnesses_of(dataset),
        "key": key,
    }
    add_state(place, present[with_copies(dataset, present.is_listed)] + stored[~is_found], about)
