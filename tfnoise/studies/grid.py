"""From a study's flags to its runs and probes."""

import dataclasses
import itertools
import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfnoise.cli.flags import parse_flags
from tfnoise.runtime.errors import UserError, choose
from tfnoise.settings.base import comma_list, flag_type
from tfnoise.settings.choices import METHODS
from tfnoise.settings.data import DataSettings, idle_noise_flags
from tfnoise.settings.plug_ins import PlugIn, short_name
from tfnoise.settings.probes import AttackSettings, SimilaritySettings
from tfnoise.settings.studies import StudySettings
from tfnoise.settings.training import TrainSettings, TransferSettings

MOST_RUNS = 10_000
PROBES: dict[str, type[DataSettings]] = {
    "attack": AttackSettings,
    "cca": SimilaritySettings,
    "transfer": TransferSettings,
}
_FIELDS = {field.name: field for field in dataclasses.fields(TrainSettings)}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_SHARED_WITH_REFERENCE = ("source", "dataset", "model")
_SET_BY_THE_STUDY = ("--model_dir", "--reference", "--out_dir", "--run_dir")

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Probe:
    command: str
    words: tuple[str, ...]


@dataclass(frozen=True)
class Cell:
    """One run. `reference` is the run that `cca` compares it with."""

    settings: TrainSettings
    name: str
    probes: tuple[Probe, ...] = ()
    reference: TrainSettings | None = None


def expand(settings: StudySettings) -> list[Cell]:
    """Every run once, with the seed changing fastest. Any mistake in a run's or a probe's flags is found here."""
    main: Axes = {"seed": [settings.seed], "data_dir": [settings.data_dir], **_axes(settings.grid)}
    grids = [main, *(main | _axes([line]) for line in settings.also)]
    if sum(math.prod(map(len, axes.values())) for axes in grids) > MOST_RUNS:
        raise UserError(f"The grid has more than {MOST_RUNS:,} runs. Split it into several studies.")
    probes = tuple(dict.fromkeys(map(_probe, settings.probe)))
    references = {_run(point): _run(_reference(point, main)) for point in _points(main)}
    runs = list(dict.fromkeys(_run(point) for axes in grids for point in _points(axes)))
    varied = [name for name in _FIELDS if len({getattr(run, name) for run in runs}) > 1]
    return [Cell(run, _name(run, varied), probes if run in references else (), references.get(run)) for run in runs]


def _axes(lines: Sequence[str]) -> Axes:
    axes = {}
    for word in (word for line in lines for word in _words(line)):
        flag, has_value, text = word.removeprefix("--").partition("=")
        if not has_value and flag not in _FIELDS and flag.removeprefix("no") in _FIELDS:
            flag, has_value, text = flag.removeprefix("no"), "=", "false"
        name = choose(flag, _FIELDS.keys() - {"run_dir"}, "flag of a study's runs")
        if not has_value and flag_type(_FIELDS[name]) is not bool:
            raise UserError(f"Write --{name}=VALUE, with commas between the values of an axis.")
        axes[name] = list(dict.fromkeys(_value(name, value) for value in comma_list(text if has_value else "true")))
    return axes


def _words(line: str) -> list[str]:
    """As a shell splits them, but with backslashes left for Windows paths."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise UserError(f"{error} in: {line}") from error


def _value(name: str, text: str) -> Any:
    """`none` stands for the default."""
    if text.lower() in ("", "none"):
        return _FIELDS[name].default
    kind = flag_type(_FIELDS[name])
    try:
        return _TRUTHS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError) as error:
        raise UserError(f"--{name} takes values of type {kind.__name__}, but one is {text!r}.") from error


def _points(axes: Axes) -> Iterator[dict[str, Any]]:
    names = sorted(axes, key=lambda name: name == "seed")
    for values in itertools.product(*(axes[name] for name in names)):
        yield dict(zip(names, values, strict=True))


def _run(point: dict[str, Any]) -> TrainSettings:
    """Flags that do not apply are dropped, so that a grid has one clean run, and no clusters under uniform noise."""
    noise = None if point.get("noise_rate") == 0 else point.get("noise")
    target = point.get("target", "")
    unread = idle_noise_flags(noise and noise.lower(), target)
    idle = [name for name in unread if "noise" in point or (name == "hierarchy" and target)]
    idle += [] if target.lower() in ("speech", "shuffle") else ["speech_dir"]
    method = (point.get("method") or "").lower()
    idle += [name for name in METHODS.all_flags if "method" in point and name not in METHODS.flags(method)]
    idle += ["forward_matrix"] * ("noise" in point and not (noise or point.get("labels")))
    return TrainSettings(**{name: value for name, value in point.items() if name not in (*idle, "noise")}, noise=noise)


def _reference(point: dict[str, Any], axes: Axes) -> dict[str, Any]:
    """The first value on each axis, with the same data and network and the next seed."""
    seeds = axes["seed"]
    first = {name: point[name] if name in _SHARED_WITH_REFERENCE else values[0] for name, values in axes.items()}
    return first | {"seed": seeds[(seeds.index(point["seed"]) + 1) % len(seeds)]}


def _probe(line: str) -> Probe:
    name, *words = _words(line) or [""]
    probe = Probe(choose(name, PROBES, "--probe"), tuple(words))
    if taken := [word for word in words if word.startswith(_SET_BY_THE_STUDY)]:
        raise UserError(f"Leave {taken[0]} out of --probe: the study sets it for each run.")
    parse_flags(
        PROBES[probe.command], [*words, "--model_dir=run", *(["--reference=run"] if probe.command == "cca" else [])]
    )
    return probe


def _name(run: TrainSettings, varied: list[str]) -> str:
    values = {name: getattr(run, name) for name in sorted(varied, key=lambda name: name == "seed")}
    if "method" in values:
        values |= {"method": run.chosen_method, "robust": None}
    return (
        " ".join(
            f"{name}={short_name(value) if isinstance(value, PlugIn) else value}"
            for name, value in values.items()
            if value is not None
        )
        or "defaults"
    )
