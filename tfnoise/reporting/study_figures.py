"""Figures of results over seeds: a dot for the mean, a cross for the median, and the range from lowest to highest."""

import itertools
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tfnoise.reporting.measurements import Summary

_WIDTH, _LINE_STYLES = 6.4, ("-", "--", "-.", ":")
Summaries = Mapping[str, Mapping[str | float, Summary]]
Guides = Mapping[str, Mapping[str | float, float]]
_COLOURS = [f"C{number}" for number in range(10) if number != 7]  # that one is grey, as the guides are
_ROW_COLOUR = "#1c2430"


class Palette:
    """Gives a curve's name the same colour and line in every figure of a report."""

    def __init__(self) -> None:
        self._unused = itertools.cycle(itertools.product(_LINE_STYLES, _COLOURS))
        self._given: dict[str, tuple[str, str]] = {}

    def look(self, name: str) -> tuple[str, str]:
        if name not in self._given:
            self._given[name] = next(self._unused)
        return self._given[name]


def draw(summaries: Summaries, guides: Guides, across: str, measure: str, is_share: bool, palette: Palette) -> Figure:
    """Curves along `across`, or without it one row for each condition."""
    height = 3.6 + 0.22 * (len(summaries) + len(guides)) if across else 1.1 + 0.3 * len(summaries) + 0.3 * len(guides)
    figure = Figure((_WIDTH, height), layout="constrained")
    axes = figure.subplots()
    if across:
        _curves(axes, summaries, guides, palette)
        axes.set(xlabel=across, ylabel=measure)
    else:
        _rows(axes, summaries, guides)
        axes.set(xlabel=measure)
    if is_share:
        (axes.yaxis if across else axes.xaxis).set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if across or guides:
        for text in figure.legend(loc="outside lower center", frameon=False).get_texts():
            text.set_parse_math(False)
    return figure


def _curves(axes: Axes, summaries: Summaries, guides: Guides, palette: Palette) -> None:
    for name, points in summaries.items():
        places = list(points) if isinstance(next(iter(points)), str) else sorted(points)
        _, means, medians, _, lows, highs = zip(*(points[place] for place in places), strict=True)
        style, colour = palette.look(name)
        axes.plot(places, means, style, color=colour, marker="o", markersize=4, label=f" {name}")
        axes.plot(places, medians, "x", color=colour, markersize=6)
        axes.fill_between(places, lows, highs, color=colour, alpha=0.15, linewidth=0)
    for style, (name, levels) in zip(reversed(_LINE_STYLES), guides.items(), strict=False):
        axes.plot(list(levels), list(levels.values()), style, color="grey", label=name)


def _rows(axes: Axes, summaries: Summaries, guides: Guides) -> None:
    for row, points in enumerate(summaries.values()):
        for summary in points.values():
            axes.plot([summary.low, summary.high], [row, row], color=_ROW_COLOUR, alpha=0.3, linewidth=5)
            axes.plot(summary.mean, row, "o", summary.median, row, "x", color=_ROW_COLOUR)
    for name, levels in guides.items():
        for level in levels.values():
            axes.axvline(level, linestyle=":", color="grey", label=name)
    axes.set_yticks(range(len(summaries)), list(summaries), parse_math=False)
    axes.locator_params("x", nbins=4)  # long names leave little room
    axes.set_ylim(len(summaries) - 0.5, -0.5)
