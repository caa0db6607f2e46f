"""Finds the run that a command has begun before, so that it goes on with the data and the choices of that time."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfnoise.data.catalogue import conflict, dataset_folder, is_outdated
from tfnoise.data.label_lookup import open_label_set
from tfnoise.data.run_data import labels_of
from tfnoise.data.selection import Selection, select
from tfnoise.data.sources import location_of
from tfnoise.data.versions import find_version, history
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import IMAGENET_WEIGHTS, Role, absolute
from tfnoise.settings.choices import METHODS
from tfnoise.settings.identity import derived, names_with
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.training import RunSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json
from tfnoise.training.devices import CPU_PASS_BYTES
from tfnoise.training.run_folder import RUNS, RunFolder
from tfnoise.training.trainer import Trainer


def trainer_for[S: RunSettings](settings: S, build: Callable[[S, Selection], Trainer]) -> Trainer:
    """On today's data, unless the run has begun on other data."""
    for run, description in _candidates(settings):
        trainer = _as_begun(settings, run, description, build)
        if trainer and (settings.run_dir or RunFolder(trainer).path == run):
            dataset, label_set = trainer.selection.dataset, trainer.selection.label_set
            again = "give a new --run_dir" if settings.run_dir else "delete it or give a --run_dir"
            if is_outdated(dataset):
                say(f"{dataset.name} has changed. {run} keeps version {dataset.version}; for today's images, {again}.")
            if label_set and settings.labels and not label_set.is_simulated:
                say(f"{run} keeps the labels that it began with; for any later changes to {label_set.name}, {again}.")
            break
    else:
        trainer = build(settings, select(settings))
    trainer.derived = [name for name in derived(settings) if getattr(settings, name) is None]
    return trainer


def _candidates(settings: RunSettings) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The run in `--run_dir`. Without that, the unfinished ones under `runs/` that have these flags."""
    if settings.run_dir:
        if (path := absolute(settings.run_dir) / run_files.DESCRIPTION).exists():
            yield path.parent, read_json(path)
        return
    names = set(names_with(settings, Role.VALUE)) - {
        "labels",
        *derived(settings),
    }  # the rest are stored in another form
    given = {name: value for name in names if not isinstance(value := getattr(settings, name), PlugIn)}
    for path in sorted(absolute(RUNS).glob(f"*/{run_files.DESCRIPTION}")):
        if not run_files.is_finished(path.parent):
            try:
                description = read_json(path)
            except UserError:
                continue
            if all(description["flags"].get(name, value) == value for name, value in given.items()):
                yield path.parent, description


def _as_begun[S: RunSettings](
    settings: S, run: Path, description: dict[str, Any], build: Callable[[S, Selection], Trainer]
) -> Trainer | None:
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
    # Defaults may have changed since. What they came to then is taken for those that the user still leaves open.
    left_open = description.get("derived", ["flip"] if flags["flip"] else [])
    idle = set(METHODS.all_flags) - METHODS.flags(settings.chosen_method).keys()
    then = {name: flags[name] for name in left_open if name not in idle}
    if "mode" in flags and "balanced" not in flags:  # a transfer of release 0.3
        then |= {"balanced": False} | (
            {"model_dir": IMAGENET_WEIGHTS} if flags["model_dir"] == IMAGENET_WEIGHTS else {}
        )
    settings = dataclasses.replace(
        settings, **{name: then[name] for name in then if getattr(settings, name, 0) is None}
    )
    has_own_labels = isinstance(settings.noise, PlugIn) if settings.noise else settings.labels == flags["labels"]
    label_set = labels_of(run, description, dataset) if has_own_labels else None
    label_set = label_set or open_label_set(dataset, settings, trust_order=True)
    trainer = build(settings, select(settings, dataset, label_set))
    trainer.plan_for(description.get("pass_bytes", CPU_PASS_BYTES), description["identity"].get("revisions", {}))
    return trainer
