"""The version of a dataset, and the labels, with which a run began."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import LabelSet, path_of, read_label_set
from tfnoise.data.versions import find_version
from tfnoise.storage import run_files


def version_of(description: Mapping[str, Any], data_folders: Sequence[Path]) -> Dataset | None:
    """From what `run.json` says. It may have been freed."""
    own = description["dataset"]
    found = (find_version(data / own["name"], own["fingerprint"]) for data in (*data_folders, Path(own["data_dir"])))
    return next(filter(None, found), None)


def labels_of(run: Path, description: Mapping[str, Any], dataset: Dataset) -> LabelSet | None:
    """Of a run with `--labels` or a user's noise. One of format 1 has no copy, but its dataset has kept the set."""
    name = description["flags"]["labels"]
    for path in (run / run_files.LABELS, path_of(dataset, name or "")):
        if path.exists() and (label_set := read_label_set(path, name)).about["dataset"] == dataset.fingerprint:
            return label_set
    return None
