"""Reads runs and their probes into one table, with one row for each measurement."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfnoise.reporting.measurements import Measurement
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Role
from tfnoise.settings.choices import METHODS, recipe_revision
from tfnoise.settings.identity import derived, names_with
from tfnoise.settings.plug_ins import short_name
from tfnoise.settings.training import TrainSettings, TransferSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json
from tfnoise.studies.earlier import OBSERVED, read_earlier
from tfnoise.studies.grid import PROBES

STUDY = "study.json"
_ALWAYS = ("dataset", "model", "target", "noise", "noise_rate", "clusters", "labels", "train_fraction", "robust")
_NEVER = {"seed", *names_with(TransferSettings, Role.DATA, Role.PLACE)} - {"dataset"}
# A run's flags have the recipe's defaults written out, and those follow from the network and the amount of data.
_DERIVED = {*derived(TrainSettings), *derived(TransferSettings), "images"} - {"flip", *METHODS.all_flags}
_DERIVED_FROM = ("dataset", "model", "mode", "train_fraction", "steps", "labels")
# Times are left in each run's metrics.json, so that the table depends on the seeds alone.
_RUN_METRICS = (
    "test_accuracy",
    "validation_accuracy",
    "calibration_error",
    "memorised",
    "memorised_held_out",
    "realised_noise_rate",
)
_ATTACK_METRICS = ("accuracy", "fooling_rate", "target_rate", "random_fooling_rate", "unresolved")
_ALWAYS_IN_A_NAME = {"attack": ("attack", "norm"), "cca": ("metric",), "transfer": ("mode",)}

_Reading = tuple[str, str, str | float, float | None]  # probe, metric, at, value
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(TrainSettings)}


class Run(NamedTuple):
    probes: Sequence[Path] = ()
    planned: dict[str, Any] | None = None  # a study's flags for it, where they are not the defaults
    earlier: Mapping[str, list[Measurement]] = {}  # by job: what other tables have of it
    looks: int = 1  # at its study's results, before seeds may have been added


Runs = Mapping[Path, Run]


def find_runs(path: Path) -> Runs:
    """A study's runs, a run, or the runs in a folder."""
    if (path / STUDY).exists():
        return read_study(path)
    folders = [file.parent for pattern in ("", "*/") for file in sorted(path.glob(pattern + run_files.DESCRIPTION))]
    if not folders:
        raise UserError(f"{path} is not a study, a run or a folder of runs.")
    return {run: Run(sorted((run / run_files.PROBES).glob("*"))) for run in sorted(folders, key=_plain_first)}


def _plain_first(run: Path) -> tuple[bool, bool]:
    """The first is what the others are compared with, and names would leave that to their hashes."""
    flags = read_json(run / run_files.DESCRIPTION)["flags"]
    return bool(flags.get("method") or flags.get("robust")), flags["target"] != "Category"


def read_study(folder: Path) -> Runs:
    about, earlier = read_json(folder / STUDY), read_earlier(folder)
    return {
        folder / run: Run(
            [folder / probe for probe in probes],
            about.get("flags", {}).get(run),
            earlier.get(Path(run).name, {}) if "flags" in about else {},
            about.get("looks", 1),
        )
        for run, probes in about["runs"].items()
    }


def is_measured(path: Path, run: Run) -> bool:
    return (path / run_files.METRICS).exists() or path.name in run.earlier


def measurements(runs: Runs) -> list[Measurement]:
    """Of the runs that are finished, here or elsewhere."""
    flags = {path: _flags(path, run) for path, run in runs.items() if is_measured(path, run)}
    _name_plug_ins(list(flags.values()))
    names, rows = _telling_flags(list(flags.values())), []
    for path, given in flags.items():
        condition, is_here = tuple((name, given.get(name)) for name in names), (path / run_files.METRICS).exists()
        hardware = read_json(path / run_files.METRICS).get("hardware", "") if is_here else ""
        for job in (path, *runs[path].probes):
            readings = () if not is_here else _training(path) if job == path else _probe(job)
            found = [
                Measurement(path.name, condition, given["seed"], probe, metric, at, value, job.name, hardware)
                for probe, metric, at, value in readings
                if value is not None
            ]
            rows += found or [row._replace(condition=condition) for row in runs[path].earlier.get(job.name, ())]
    return rows


def _flags(path: Path, run: Run) -> dict[str, Any]:
    """Plug-ins are pairs of a name and a digest."""
    planned = {name: tuple(one) if isinstance(one, list) else one for name, one in (run.planned or {}).items()}
    if not (path / run_files.METRICS).exists():
        return _DEFAULTS | planned | dict(run.earlier[path.name][0].condition)
    description = read_json(path / run_files.DESCRIPTION)
    identity, flags = description["identity"], description["flags"]
    observed = {"test_set": read_json(path / run_files.METRICS).get("test_set"), "outdated": _outdated(description)}
    if planned:
        return _DEFAULTS | planned | observed
    data = {"images": description["dataset"]["fingerprint"][:6]}  # tells apart two bakes under one name
    data |= {name: (short_name(flags[name]), digest) for name, digest in identity.get("plug_ins", {}).items()}
    data |= dict.fromkeys(set(METHODS.all_flags).intersection(description.get("derived", ())))
    return {"model": description["model"], "robust": False, "trace": False} | flags | data | observed


def _outdated(description: dict[str, Any]) -> str | None:
    """The names of a run's settings that meant something else when it began."""
    flags, revisions = description["flags"], description["identity"].get("revisions", {})
    latest = recipe_revision(flags.get("recipe", ""), flags["target"], len(description["classes"]))
    is_old = {
        "method": flags.get("robust") and "method" not in revisions,
        "target": revisions.get("recipe", 1) < latest,
    }
    return " ".join(name for name in is_old if is_old[name]) or None


def _name_plug_ins(runs: list[dict[str, Any]]) -> None:
    """By their names, with the digest of their code where two share one. Beside other methods, robust is one too."""
    plug_ins = {value for run in runs for value in run.values() if isinstance(value, tuple)}
    counts, has_methods = Counter(name for name, _ in plug_ins), any(run.get("method") for run in runs)
    for run in runs:
        run |= {
            key: one[0] + f"@{one[1][:6]}" * (counts[one[0]] > 1) for key, one in run.items() if isinstance(one, tuple)
        }
        method = run.get("method") or ("robust" if run["robust"] else "plain")
        if has_methods:
            run |= {"method": method, "robust": method == "robust"}


def _telling_flags(runs: list[dict[str, Any]]) -> list[str]:
    """The usual ones, and any other that differs between the runs for a reason of its own."""

    def varies(name: str) -> bool:
        causes = _DERIVED_FROM if name in _DERIVED else ()
        groups = [tuple(run.get(cause) for cause in causes) for run in runs]
        return len({(group, run.get(name)) for group, run in zip(groups, runs, strict=True)}) > len(set(groups))

    others = dict.fromkeys(name for run in runs for name in run if name not in (*_ALWAYS, *_NEVER))
    return [
        *_ALWAYS,
        *(name for name in others if varies(name) or (name in OBSERVED and any(run[name] for run in runs))),
    ]


def _training(run: Path) -> Iterator[_Reading]:
    metrics = read_json(run / run_files.METRICS)
    for name in _RUN_METRICS:
        yield "train", name, "", metrics.get(name)
    for point in read_json(run / run_files.HISTORY)["points"]:
        yield "train", "accuracy_by_epoch", round(point["epoch"], 2), point.get("accuracy/test_sample")
    epochs = read_json(run / run_files.DESCRIPTION)["flags"]["epochs"]
    if metrics.get("rounds", 1) > 1:
        yield "train", "length", "", round(metrics["epochs"] / epochs, 1)
        epochs = metrics["epochs"]
    yield "train", "accuracy_by_epoch", round(epochs, 2), metrics["test_accuracy"]


def _probe(folder: Path) -> Iterator[_Reading]:
    if (folder / "attack.json").exists():
        result = read_json(folder / "attack.json")
        flags = result["flags"] | {"limit": result["images"], "epsilon": None}
        flags["loss"] = flags["loss"] and result["results"][0].get("loss", flags["loss"])
        name = _titled("attack", flags)
        yield name, "accuracy", 0.0, result["clean_accuracy"]
        for row in (row for row in result["results"] if row["epsilon"]):
            yield from ((name, metric, row["epsilon"], row.get(metric)) for metric in _ATTACK_METRICS)
    if (folder / "cca.json").exists():
        result = read_json(folder / "cca.json")
        rows, flags = result["layers"], result["flags"]
        # A study's reference follows the seed, so naming it would keep the seeds apart.
        is_a_studys = (folder.parents[2].parent / STUDY).exists() and flags["out_dir"]
        reference = None if is_a_studys else Path(flags["reference"]).name
        name = _titled("cca", flags | {"reference": reference})
        if len({row["model"] for row in rows}) == 1:  # a comparison of several belongs to no one run
            yield from ((name, key, row["layer"], row[key]) for row in rows for key in ("distance", "chance", "random"))
            mine = (row for row in result["geometry"] if row["model"] == rows[0]["model"])
            yield from ((name, "class_geometry", "", row["spearman"]) for row in mine)
    if (folder / run_files.METRICS).exists():
        name = _titled("transfer", read_json(folder / run_files.DESCRIPTION)["flags"])
        yield name, "test_accuracy", "", read_json(folder / run_files.METRICS)["test_accuracy"]


def _titled(command: str, flags: Mapping[str, Any]) -> str:
    """A probe's name: its command, and the flags that are not at their defaults."""
    always = _ALWAYS_IN_A_NAME[command]
    defaults = {field.name: field.default for field in dataclasses.fields(PROBES[command])} | {
        "flip": True,
        "balanced": False,
    }
    unnamed = {*_NEVER, *names_with(PROBES[command], Role.PLACE), "model_dir", "save", *METHODS.all_flags} - (
        {"source"} if not flags["dataset"] else set()
    )
    names = [*always, *(name for name in flags if flags[name] != defaults[name] and name not in (*unnamed, *always))]
    return " ".join([command, *(f"{name}={flags[name]}" for name in names)])
