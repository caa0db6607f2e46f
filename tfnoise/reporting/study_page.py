"""The sections of a study's report: each is one figure, with its numbers and its paired comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from matplotlib.figure import Figure

from tfnoise.reporting import study_figures
from tfnoise.reporting.conditions import CLEAN, NOISE_SETTINGS, baselines, changed, condition_of, name_among, words
from tfnoise.reporting.measurements import UNRESOLVED, Condition, Difference, Measurement, Summary, paired, summarise
from tfnoise.reporting.pages import image_address
from tfnoise.reporting.study_tables import Pivot, pivot

_PANEL_SETTINGS = ("dataset", "model", "images", "test_set")  # conditions that differ in these are not drawn together
_MOST_CURVES = 10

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
    Chart("Wrong labels predicted on held-out images", "train", "memorised_held_out"),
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
    figure: Figure
    summaries: list[tuple[str, Place, Summary]]
    comparisons: list[tuple[str, str, Place, Difference]]
    table: Pivot | None
    note: str = ""

    @property
    def image(self) -> str:
        return image_address(self.figure)

    @property
    def caption(self) -> str:
        return f"{self.chart.title} ({self.detail})" if self.detail else self.chart.title


def shared_settings(rows: Sequence[Measurement]) -> str:
    conditions = list(dict.fromkeys(map(condition_of, rows)))
    return (
        ", ".join(words(*one) for one in conditions[0] if one[1] and all(one in other for other in conditions))
        if rows
        else ""
    )


def sections(rows: Sequence[Measurement], looks: int = 1) -> list[Section]:
    """`looks` is how often the study may have looked at its results before it added seeds."""
    panels, palette = dict.fromkeys(map(_panel, rows)), study_figures.Palette()
    found = []
    for chart in CHARTS:
        mine = [row for row in rows if row.metric == chart.metric and row.probe.startswith(chart.command)]
        for probe, panel in dict.fromkeys((row.probe, _panel(row)) for row in mine):
            series = _series([row for row in mine if (row.probe, _panel(row)) == (probe, panel)], chart)
            if series and not (chart.across and "attack=gap" in probe):
                beside = [row for row in rows if (row.probe, _panel(row)) == (probe, panel)]
                guides, note = _guides(chart, beside), _longer_runs(beside) if chart == CHARTS[0] else ""
                detail = [*(panel if len(panels) > 1 else ()), *([probe] if probe != "train" else [])]
                found += [
                    replace(_section(chart, ", ".join([*detail, *noise]), part, guides, palette, looks), note=note)
                    for noise, part in _legible(chart, series)
                ]
    return found


def unresolved_runs(rows: Sequence[Measurement], looks: int) -> set[str]:
    """Those on either side of a comparison of test accuracy that is still open."""
    rows = [row for row in rows if (row.probe, row.metric) == ("train", CHARTS[0].metric)]
    panels = (_series([row for row in rows if _panel(row) == one], CHARTS[0]) for one in set(map(_panel, rows)))
    compared = (one for series in panels for one in _comparisons(CHARTS[0], series, looks))
    conditions = {side for *sides, _, difference in compared if difference.verdict == UNRESOLVED for side in sides}
    return {row.run for row in rows if condition_of(row) in conditions}


def _panel(row: Measurement) -> tuple[str, ...]:
    return tuple(words(name, value) for name, value in row.condition if name in _PANEL_SETTINGS and value)


def _series(rows: Sequence[Measurement], chart: Chart) -> Series:
    series: Series = {}
    for row in rows:
        condition, place = condition_of(row), row.at
        if chart.setting:
            condition, place = changed(condition, **{chart.setting: None}), dict(condition)[chart.setting]
        elif chart.across == "ε" and "norm=linf" in row.probe:
            place = round(255 * float(place), 4)
        series.setdefault(condition, {}).setdefault(place, {})[row.seed] = row.value
    if chart.setting == "noise_rate":  # every kind of noise starts from the clean run
        noisy = (condition for condition in series if dict(condition)["noise"] != CLEAN)
        series = {one: series.get(changed(one, noise=CLEAN), {}) | series[one] for one in noisy}
    is_curve = chart.setting or chart.across == "epoch"
    return {} if is_curve and all(len(places) == 1 for places in series.values()) else series


def _legible(chart: Chart, series: Series) -> Iterator[tuple[list[str], Series]]:
    """Too many curves for one figure get a figure for each noise."""
    if not chart.across or len(series) <= _MOST_CURVES:
        yield [], series
        return
    noises: dict[str, Series] = {}
    for condition, places in series.items():
        noise = " ".join(words(*one) for one in condition if one[0] in NOISE_SETTINGS and one[1])
        noises.setdefault(noise, {})[condition] = places
    yield from (([noise] * (len(noises) > 1), part) for noise, part in noises.items())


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


def _longer_runs(rows: Sequence[Measurement]) -> str:
    """A method's lead may come from its extra steps alone."""
    lengths: dict[str, list[float]] = {}
    for row in (row for row in rows if row.metric == "length"):
        lengths.setdefault(dict(condition_of(row))["method"], []).append(row.value)
    return " ".join(
        f"With its second round, {name} took up to {max(one):g} times the steps." for name, one in lengths.items()
    )


def _section(
    chart: Chart,
    detail: str,
    series: Series,
    guides: dict[str, dict[Place, float]],
    palette: study_figures.Palette,
    looks: int,
) -> Section:
    names = {condition: name_among(condition, series) for condition in series}
    summaries = {names[one]: {at: summarise(values) for at, values in places.items()} for one, places in series.items()}
    across = "L∞ ε × 255" if chart.across == "ε" and "norm=linf" in detail else chart.across
    measure = chart.metric.replace("_by_epoch", "").replace("_", " ")
    figure = study_figures.draw(summaries, guides, across, measure, chart.is_share, palette)
    compared = () if across == "epoch" else _comparisons(chart, series, looks)
    comparisons = [(names[one], names[baseline], at, difference) for one, baseline, at, difference in compared]
    flat = [(name, at, summary) for name, places in summaries.items() for at, summary in places.items()]
    values = {one: seeds for one, places in series.items() for seeds in places.values()}
    table = None if across else pivot(values, chart.is_share, chart.metric == "test_accuracy")
    return Section(chart._replace(across=across), detail, figure, flat, comparisons, table)


def _comparisons(chart: Chart, series: Series, looks: int) -> Iterator[tuple[Condition, Condition, Place, Difference]]:
    for one in series:
        for baseline in baselines(one, series):
            for at, values in series[one].items():
                others = series[baseline].get(at, {})
                if others is not values and (difference := paired(values, others, looks, chart.is_share)):
                    yield one, baseline, at, difference
