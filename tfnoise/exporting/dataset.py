"""Writes a dataset from its original images, with a label set applied."""

import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.label_lookup import named_labels, open_stored
from tfnoise.data.label_sets import LabelSet
from tfnoise.data.originals import origin_of, read_originals
from tfnoise.data.people.reviewed import REVIEWED
from tfnoise.data.people.store import names_in
from tfnoise.data.sources import Located
from tfnoise.exporting.layout import TABLE, Layout
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.base import absolute
from tfnoise.settings.export import ExportSettings
from tfnoise.storage.files import locked, scratch_beside
from tfnoise.storage.outputs import output, refuse_inputs, require_free

_STAGE = "tfnoise-export"
_LITTER = (".DS_Store", f".{_STAGE}.partial", f".{_STAGE}.lock")  # a folder with only these counts as empty
_UNFIT_FOR_A_CELL = re.compile(r"[\n\r\ud800-\udfff]")


def export_dataset(settings: ExportSettings) -> dict[str, Any]:
    out = absolute(settings.out or "")
    is_table_alone = out.suffix.lower() == ".csv"
    if is_table_alone:
        require_free([out])
    else:
        _require_empty(out)
    dataset = open_dataset(settings)
    origin = origin_of(dataset)
    _refuse_inside_source(out, origin)
    label_set = _label_set(dataset, settings.labels)
    examples = label_set.applied_to(dataset.examples) if label_set else dataset.examples
    if not len(examples):
        raise UserError(f"The labels drop every image of {dataset.name}, so there is nothing to export.")
    layout = Layout(dataset, examples)
    if is_table_alone:
        table = layout.table(_own_paths(dataset, examples, origin))
        with output(out) as stage:
            stage.write_bytes(table)
    else:
        with _filled(out) as stage, tempfile.TemporaryDirectory(prefix=".", dir=stage) as scratch:
            originals = read_originals(dataset, examples, origin.read(Path(scratch)))
            layout.write(stage, originals, with_table=settings.format == "csv")
    remarks = [*layout.remarks(as_folders=settings.format == "folders"), *_never_baked(dataset)]
    for remark in remarks:
        say(remark)
    return {
        "format": settings.format,
        "out": str(out),
        "table": str(out if is_table_alone else out / TABLE) if settings.format == "csv" else None,
        "dataset": dataset.name,
        "version": dataset.version,
        "labels": label_set.name if label_set else None,
        "images": len(examples),
        "splits": dict(Counter(layout.splits)),
        "classes": list(layout.folders),
        "relabelled": int(np.sum(examples.labels != examples.clean)),
        "dropped": len(dataset.examples) - len(examples),
        "converted": layout.converted,
        "remarks": remarks,
    }


def _label_set(dataset: Dataset, name: str | None) -> LabelSet | None:
    """No one who has corrected labels gets the old ones without a word."""
    if name:
        return named_labels(dataset, name)
    if REVIEWED in (stored := names_in(dataset)):
        say(f"The label set {REVIEWED} is applied. --labels=none exports the dataset's own labels.")
        return open_stored(dataset, REVIEWED)
    if stored:
        say(f"These are the dataset's own labels. To apply a label set, name it as --labels: {listed(stored)}.")
    return None


def _never_baked(dataset: Dataset) -> Iterator[str]:
    """Someone who replaces the source by its export must know what that lacks."""
    yield from (note for note in dataset.manifest.get("notes", ()) if note.startswith("Left out"))
    for key, kind in (("unlabelled", "Unlabelled"), ("skipped", "Unreadable")):
        if images := dataset.manifest.get(key):
            yield f"{kind} images of the source are not exported ({len(images):,}): {listed(images, 5)}."


def _own_paths(dataset: Dataset, examples: Examples, origin: Located) -> list[str]:
    remedy = f"Give a folder as --out, with --format=csv, to get the images and their {TABLE}."
    no_files = UserError(f"The images of {dataset.name} are not files that a table could name. {remedy}")
    if len(origin.states) < 2:  # before an archive is unpacked in vain
        raise no_files
    paths = [""] * len(examples)
    with tempfile.TemporaryDirectory() as scratch, bar("Checking", len(examples)) as progress:
        for place, _, path in read_originals(dataset, examples, origin.read(Path(scratch))):
            if not path or path not in origin.states:
                raise no_files
            if _UNFIT_FOR_A_CELL.search(path):
                raise UserError(f"The path {path!r} cannot stand in a table. {remedy}")
            paths[place] = Path(path).as_posix()
            progress.update()
    return paths


def _refuse_inside_source(out: Path, origin: Located) -> None:
    """The copies would be read as new images, and a table as their labels."""
    folders = {origin.searched} if origin.searched else set()
    if Path(origin.location).is_dir():  # its class folders may be links to elsewhere
        folders |= set(map(Path, {os.path.dirname(file) for file in origin.states}))  # noqa: PTH120 - for speed
    elif out.suffix.lower() == ".csv":  # a table that is named as the source pays no heed to another
        return refuse_inputs([out], [origin.location])
    above = [path for path in (out, *out.parents) if path.exists()]
    for folder, path in itertools.product(filter(Path.exists, folders), above):
        if folder.samefile(path):
            raise UserError(f"{out} is inside {folder}, which the source is read from. Choose an --out elsewhere.")


def _require_empty(out: Path) -> None:
    if out.exists() and not (out.is_dir() and all(one.name in _LITTER for one in out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder. Give a new --out: an export replaces nothing.")


@contextmanager
def _filled(out: Path) -> Iterator[Path]:
    """A hidden folder that becomes `out` once it is whole.

    An `out` that exists may be a mount point or someone's working folder, so it stays, and the splits move into it.
    """
    place = out / _STAGE if out.exists() else out
    try:
        with locked(place), scratch_beside(place) as stage:
            _require_empty(out)  # again, after any wait for the lock
            yield stage
            _require_empty(out)
            if out.exists():
                for part in sorted(stage.iterdir()):  # train comes last
                    part.rename(out / part.name)
            else:
                stage.rename(out)
    finally:
        with suppress(OSError):
            place.with_name(f".{place.name}.lock").unlink()
