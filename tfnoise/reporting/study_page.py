"""The sections of a study's report: each is one figure, with its numbers and its paired comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from tfnoise.reporting import study_figures
from tfnoise.reporting.measurements import Condition, Difference, Measurement, Summary, paired, summarise
from tfnoise.reporting.pages import image_address

_PANEL_SETTINGS = ("dataset", "model", "images", "test_set")  # conditions that differ in these are not drawn together
_BARE_SETTINGS = ("dataset", "model", "target", "noise")
_CLEAN = "no noise"

Place = str | float
Series = dict[Condition, dict[Place, dict[int, float]]]  # each condition's value at each place, by seed


class Chart(NamedTuple):
    title: str
    command: str
    metric: str
    across: str = ""  # the horizontal axis; with none, the conditions are listed
    setting: str = ""  # that varies along it, if the measurement's own place does not
    is_share: bool = True


CHARTS = (
    Chart("Test accuracy", "train", "test_accuracy"),
    Chart("Accuracy by noise rate", "train", "test_accuracy", "noise rate", "noise_rate"),
    Chart("Accuracy by amount of data", "train", "test_accuracy", "share of the training images", "train_fraction"),
    Chart("Accuracy by epoch", "train", "accuracy_by_epoch", "epoch"),
    Chart("Wrong labels memorised", "train", "memorised"),
    Chart("Fooling rate", "attack attack=gap", "fooling_rate"),
    Chart("Accuracy against ε", "attack", "accuracy", "ε"),
    Chart("Target reached against ε", "attack", "target_rate", "ε"),
    Chart("Distance from the reference, by block", "cca", "distance", "block", is_share=False),
    Chart("Class geometry: correlation with the hierarchy", "cca", "class_geometry", is_share=False),
    Chart("Accuracy after transfer", "transfer", "test_accuracy"),
)


@dataclass(frozen=True)
class Section:
    chart: Chart
    detail: str
    image: str
    summaries: list[tuple[str, Place, Summary]]
    comparisons: list[tuple[str, str, Place, Difference]]


def shared_settings(rows: Sequence[Measurement]) -> str:
    conditions = list(dict.fromkeys(map(_condition, rows)))
    return (
        ", ".join(_words(*one) for one in conditions[0] if one[1] and all(one in other for other in conditions))
        if rows
        else ""
    )


def sections(rows: Sequence[Measurement]) -> list[Section]:
    panels = dict.fromkeys(map(_panel, rows))
    found = []
    for chart in CHARTS:
        mine = [row for row in rows if row.metric == chart.metric and row.probe.startswith(chart.command)]
        for probe, panel in dict.fromkeys((row.probe, _panel(row)) for row in mine):
            series = _series([row for row in mine if (row.probe, _panel(row)) == (probe, panel)], chart)
            if series and not (chart.across and "attack=gap" in probe):
                guides = [row for row in rows if (row.probe, _panel(row)) == (probe, panel)]
                detail = [*(panel if len(panels) > 1 else ()), *([probe] if probe != "train" else [])]
                found.append(_section(chart, ", ".join(detail), series, _guides(chart, guides)))
    return found


def _panel(row: Measurement) -> tuple[str, ...]:
    return tuple(_words(name, value) for name, value in row.condition if name in _PANEL_SETTINGS and value)


def _condition(row: Measurement) -> Condition:
    """A number of clusters belongs to its kind of noise, and clean labels are a rate of 0."""
    values = dict(row.condition)
    clusters, noise = values.pop("clusters"), values["noise"] or _CLEAN
    values["noise"] = f"{noise} ({clusters} clusters)" if clusters else noise
    values["noise_rate"] = values["noise_rate"] or 0.0
    return tuple((values | {"target": PurePath(values["target"]).name}).items())


def _changed(condition: Condition, **values: Any) -> Condition:
    return tuple((dict(condition) | values).items())


def _series(rows: Sequence[Measurement], chart: Chart) -> Series:
    series: Series = {}
    for row in rows:
        condition, place = _condition(row), row.at
        if chart.setting:
            condition, place = _changed(condition, **{chart.setting: None}), dict(condition)[chart.setting]
        elif chart.across == "ε" and "norm=linf" in row.probe:
            place = round(255 * float(place), 4)
        series.setdefault(condition, {}).setdefault(place, {})[row.seed] = row.value
    if chart.setting == "noise_rate":  # every kind of noise starts from the clean run
        noisy = (condition for condition in series if dict(condition)["noise"] != _CLEAN)
        series = {one: series.get(_changed(one, noise=_CLEAN), {}) | series[one] for one in noisy}
    return {condition: places for condition, places in series.items() if len(places) > 1 or not chart.setting}


def _guides(chart: Chart, rows: Sequence[Measurement]) -> dict[str, dict[Place, float]]:
    """Levels to read a figure against, averaged over its runs."""
    names = {
        "distance": {"chance": "chance", "random": "randomly initialised"},
        "fooling_rate": {"random_fooling_rate": "random noise"},
    }.get(chart.metric, {})
    found: dict[str, dict[Place, list[float]]] = {}
    for row in (row for row in rows if row.metric in names):
        found.setdefault(names[row.metric], {}).setdefault(row.at, []).append(row.value)
    return {name: {at: sum(values) / len(values) for at, values in places.items()} for name, places in found.items()}


def _section(chart: Chart, detail: str, series: Series, guides: dict[str, dict[Place, float]]) -> Section:
    names = {
        condition: ", ".join(
            _words(*one) for one in condition if _is_said(*one) and any(one not in other for other in series)
        )
        or "all runs"
        for condition in series
    }
    summaries = {names[one]: {at: summarise(values) for at, values in places.items()} for one, places in series.items()}
    across = "L∞ ε × 255" if chart.across == "ε" and "norm=linf" in detail else chart.across
    measure = chart.metric.replace("_by_epoch", "").replace("_", " ")
    figure = study_figures.draw(summaries, guides, across, measure, chart.is_share)
    comparisons = [
        (names[one], names[baseline], at, difference)
        for one in series
        for baseline in _baselines(one, list(series))
        for at, values in series[one].items()
        if (difference := paired(values, series[baseline].get(at, {}))) and series[baseline][at] is not values
    ]
    flat = [(name, at, summary) for name, places in summaries.items() for at, summary in places.items()]
    return Section(
        chart._replace(across=across), detail, image_address(figure), flat, [] if across == "epoch" else comparisons
    )


def _baselines(condition: Condition, conditions: list[Condition]) -> Iterator[Condition]:
    """For each setting, the first condition that differs in that alone. For noise, also the clean one."""
    clean = _changed(condition, noise=_CLEAN, noise_rate=0.0)
    if clean != condition and clean in conditions:
        yield clean
    for name, value in condition:
        first = next(other for other in conditions if _changed(other, **{name: value}) == condition)
        if first != condition:
            yield first


def _is_said(name: str, value: Any) -> bool:
    """The kind of noise already says when there is none."""
    return bool(value) or name != "noise_rate"


def _words(name: str, value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return name if value else f"{'default' if value is None else 'not'} {name}"
    if name in _BARE_SETTINGS:
        return value
    return f"at {100 * value:g}%" if name == "noise_rate" else f"{name}={value}"
