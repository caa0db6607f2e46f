"""Finds the run that a command has begun before, so that it goes on with the data and the choices of that time."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from tfnoise.data.catalogue import conflict, dataset_folder, is_outdated
from tfnoise.data.label_lookup import open_label_set
from tfnoise.data.run_data import labels_of
from tfnoise.data.selection import Selection, select
from tfnoise.data.sources import location_of
from tfnoise.data.versions import find_version, history
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.training import RunSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json
from tfnoise.training.course import Course
from tfnoise.training.run_folder import FILE_FLAGS, FREE_FLAGS, RUNS, RunFolder

S = TypeVar("S", bound=RunSettings)
_RESOLVED = ("flip", "epochs", "batch_size", "learning_rate", "recipe", "network_size")  # if not given


def course_for(settings: S, build: Callable[[S, Selection], Course]) -> Course:
    """On today's data, unless the run has begun on other data."""
    for run, description in _candidates(settings):
        course = _as_begun(settings, run, description, build)
        if course and (settings.run_dir or RunFolder(course).path == run):
            dataset, label_set = course.selection.dataset, course.selection.label_set
            again = "give a new --run_dir" if settings.run_dir else "delete it or give a --run_dir"
            if is_outdated(dataset):
                say(f"{dataset.name} has changed. {run} keeps version {dataset.version}; for today's images, {again}.")
            if label_set and settings.labels and not label_set.is_simulated:
                say(f"{run} keeps the labels that it began with; for any later changes to {label_set.name}, {again}.")
            return course
    return build(settings, select(settings))


def _candidates(settings: RunSettings) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The run in `--run_dir`. Without that, the unfinished ones under `runs/` that have these flags."""
    if settings.run_dir:
        if (path := absolute(settings.run_dir) / run_files.DESCRIPTION).exists():
            yield path.parent, read_json(path)
        return
    given = {
        name: value
        for name, value in vars(settings).items()
        if name not in (*FREE_FLAGS, *FILE_FLAGS, *_RESOLVED, "labels")
    }
    for path in sorted(absolute(RUNS).glob(f"*/{run_files.DESCRIPTION}")):
        if not run_files.is_finished(path.parent):
            try:
                description = read_json(path)
            except UserError:
                continue
            if all(description["flags"].get(name, value) == value for name, value in given.items()):
                yield path.parent, description


def _as_begun(
    settings: S, run: Path, description: dict[str, Any], build: Callable[[S, Selection], Course]
) -> Course | None:
    """None if the settings name other data than the run's."""
    flags, folder = description["flags"], dataset_folder(settings)
    dataset = find_version(folder, description["dataset"]["fingerprint"])
    if (
        not dataset
        or dataset.is_freed
        or conflict(settings, dataset)
        or (settings.labels or "").partition("@")[0] != (flags["labels"] or "")
    ):
        return None
    if (settings.dataset or "").partition("@")[2][:8] not in ("", dataset.version):
        return None
    if (
        settings.source
        and settings.dataset
        and location_of(settings.source) not in {one.source for one in history(folder)}
    ):
        return None
    dataset.verify()
    settings = dataclasses.replace(settings, flip=flags["flip"] if settings.flip is None else settings.flip)
    label_set = labels_of(run, description, dataset) if settings.labels == flags["labels"] else None
    return build(settings, select(settings, dataset, label_set or open_label_set(dataset, settings, trust_order=True)))
