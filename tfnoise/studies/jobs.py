"""A study's runs and probes as commands, each with a folder that is named after all that it depends on."""

import functools
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfnoise.cli.flags import parse_flags
from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_lookup import named_labels
from tfnoise.data.label_sets import LabelSet, path_of
from tfnoise.data.mirroring import mirror_pair
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Role, Settings, as_flags
from tfnoise.settings.data import DataSettings
from tfnoise.settings.identity import changed, files_of, with_whole_paths
from tfnoise.settings.plug_ins import PlugIn, short_name
from tfnoise.settings.training import TrainSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import checksum, fingerprint, slug
from tfnoise.studies.grid import PROBES, Cell, Probe


@dataclass(frozen=True)
class Job:
    name: str
    command: str
    words: tuple[str, ...]
    folder: Path
    needs: tuple[Job, ...] = ()

    @property
    def is_done(self) -> bool:
        is_run = self.command in ("train", "transfer")
        return run_files.is_finished(self.folder) if is_run else (self.folder / f"{self.command}.json").exists()


class Planner:
    """Bakes each dataset that is missing, once, so that a change to it leads to new runs."""

    def __init__(self, study_dir: Path) -> None:
        self._study_dir, self._open = study_dir, functools.cache(open_dataset)
        self._labels = functools.cache(_label_set)

    def run(self, settings: TrainSettings, name: str = "the reference run") -> Job:
        dataset = self._dataset(settings)
        model, noise, method = (name and short_name(name) for name in (settings.model, settings.noise, settings.method))
        words = model, Path(settings.target).stem, method, noise, settings.noise_rate, f"seed{settings.seed}"
        label = slug("-".join(str(word) for word in words if word))
        folder = self._study_dir / "runs" / f"{label}-{self._key(settings, dataset)}"
        values = vars(settings) | _baked(dataset) | {"run_dir": folder}
        if settings.labels and (
            state := (label_set := self._labels(dataset, settings.labels)) and label_set.about.get("state")
        ):
            values["labels"] = f"{settings.labels.partition('@')[0]}@{state}"
        return Job(name, "train", tuple(as_flags(values)), folder)

    def flags(self, settings: TrainSettings) -> dict[str, Any]:
        """What the report tells a run by, whether or not its folder is here."""
        dataset, paths = self._dataset(settings), with_whole_paths(settings)
        values = {name: paths[name] for name in changed(settings, without=(Role.DATA, Role.PLACE))}
        values |= {name: (short_name(one), one.digest) for name, one in values.items() if isinstance(one, PlugIn)}
        return values | {"dataset": dataset.name, "images": dataset.fingerprint[:6]}

    def probes(self, cell: Cell) -> list[Job]:
        run = self.run(cell.settings, cell.name)
        return [
            self._probe(probe, cell, run)
            for probe in cell.probes
            if probe.command != "cca" or cell.reference != cell.settings
        ]

    def _probe(self, probe: Probe, cell: Cell, run: Job) -> Job:
        reference = self.run(cell.reference) if probe.command == "cca" and cell.reference else None
        given = {"seed": cell.settings.seed, "data_dir": cell.settings.data_dir, "model_dir": run.folder}
        words = [*as_flags(given | {"reference": reference and reference.folder}), *probe.words]
        settings, _ = parse_flags(PROBES[probe.command], words)
        dataset = self._dataset(settings if settings.source or settings.dataset else cell.settings)
        key = fingerprint(self._key(settings, dataset), reference and reference.folder.name)[:8]
        folder = run.folder / run_files.PROBES / f"{probe.command}-{key}"
        # The study's own flags name these, so its probes may execute them.
        own = (one for one in (cell.settings, cell.reference) if one)
        words += [f"--plugin={value}" for one in own for value in (one.model, one.method) if isinstance(value, PlugIn)]
        words += ["--nobalanced"] if getattr(settings, "balanced", False) is None else []  # as the papers train
        words.append(f"--{'run_dir' if probe.command == 'transfer' else 'out_dir'}={folder}")
        name = f"{' '.join([probe.command, *probe.words])} on {cell.name}"
        return Job(name, probe.command, tuple(words), folder, (run, reference) if reference else (run,))

    def _dataset(self, settings: DataSettings) -> Dataset:
        return self._open(settings.recast(DataSettings, seed=0))

    def _key(self, settings: Settings, dataset: Dataset) -> str:
        """Of the flags that are set, with files by their content. A flag added in a later release changes no key."""
        values = changed(settings, without=(Role.DATA, Role.PLACE, Role.MODEL))
        values |= {name: value.digest for name, value in values.items() if isinstance(value, PlugIn)}
        files = files_of(settings, Role.FILE)
        if values.get("flip") and not mirror_pair(dataset):  # it only says what would have been decided
            del values["flip"]
        if "labels" in values and (label_set := self._labels(dataset, values["labels"])):
            if label_set.is_simulated:
                files["labels"] = path_of(dataset, label_set.name)
            else:
                values["labels"] = [
                    label_set.about.get("key") or fingerprint(label_set.ids.tolist(), label_set.labels.tolist())
                ]
        for name, path in files.items():
            if path.exists():
                values[name] = [checksum(file) for file in (path, *sorted(path.glob("*"))) if file.is_file()]
        return fingerprint(values, dataset.fingerprint)[:8]


def _label_set(dataset: Dataset, name: str) -> LabelSet | None:
    with suppress(UserError):  # the job will say why, and the others go on
        return named_labels(dataset, name)
    return None


def _baked(dataset: Dataset) -> dict[str, Any]:
    """The very version, so that a change to the source while the study runs reaches none of its jobs."""
    return {"source": None, "dataset": f"{dataset.name}@{dataset.version}", "data_dir": dataset.folder.parent}
