"""Prints the findings' evidence from the small studies' tables: python scripts/findings.py --hardware=WORDS TABLE..."""

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from claims import CHARTS, QUESTIONS, Arm, Chart, Claim, Measure
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tfnoise.reporting.figures import rendered
from tfnoise.reporting.measurements import NEGLIGIBLE, UNRESOLVED, Difference, Summary, paired, summarise
from tfnoise.reporting.study_figures import Palette, draw
from tfnoise.runtime.errors import UserError
from tfnoise.storage.tables import read_table

SEEDS = (0, 1, 2)
_OPENING = """## How the claims were tested

The papers' claims, put to the `fast` network on CIFAR with {seeds} seeds each. A run is 500 steps of 128 images, or 1.3
epochs, which is too short to memorise many wrong labels. The papers trained larger networks for far longer, so a claim
that fails here may hold there. The runs are from {hardware}.

```text
tfnoise study --flagfile=configs/study_noise_small.flags
tfnoise study --flagfile=configs/study_tensor_small.flags
{command}
```

Figures are means in percent. Differences are paired by seed, with their 95% t-intervals. A claim holds or fails only if
the interval excludes zero, but a claim that two things match holds if it stays within 1 point either way. The
intervals are not widened for the number of claims, so about one in twenty will miss.
"""


class Row(NamedTuple):
    probe: frozenset[str]
    metric: str
    at: str | float
    seed: int
    value: float


Results = dict[Arm, list[Row]]


def read_results(paths: Sequence[Path]) -> Results:
    """A study may come in several tables, as when its parts ran on different machines."""
    results: Results = {}
    for path in paths:
        columns = read_table(path, {name: (name,) for name in (*Arm._fields, *Row._fields)}).columns
        for dataset, target, noise, rate, clusters, fraction, probe, metric, at, seed, value in zip(
            *columns.values(), strict=True
        ):
            arm = Arm(dataset, target, noise, float(rate or 0), float(clusters or 0), float(fraction))
            place = float(at) if at[:1].isdigit() else at
            results.setdefault(arm, []).append(Row(frozenset(probe.split()), metric, place, int(seed), float(value)))
    return results


def by_seed(results: Results, arm: Arm, measure: Measure) -> dict[int, float] | None:
    """None unless every seed is there."""
    if measure.over_clean:
        plain = measure._replace(over_clean=False)
        noisy, clean = (by_seed(results, one, plain) for one in (arm, arm._replace(noise="", noise_rate=0, clusters=0)))
        return {seed: noisy[seed] / clean[seed] for seed in SEEDS} if noisy and clean else None
    words = set(measure.probe.split())
    rows = [
        row
        for row in results.get(arm, ())
        if (row.metric, row.at) == (measure.metric, measure.at)
        and words <= row.probe
        and "targeted=True" not in row.probe - words
    ]
    found = {seed: {row.value for row in rows if row.seed == seed} for seed in SEEDS}
    for seed, values in found.items():
        if len(values) > 1:
            raise UserError(f"The tables have {len(values)} values, not one, for seed {seed} of {arm}, {measure}.")
    return {seed: value for seed, (value,) in found.items()} if all(found.values()) else None


def verdict(claim: Claim, difference: Difference) -> str:
    if claim.expected == "equal" and difference.is_negligible:
        return "holds"
    if claim.expected is None or difference.verdict in (UNRESOLVED, NEGLIGIBLE):
        return difference.verdict
    return "holds" if difference.verdict == claim.expected else "fails"


def cells(results: Results, claim: Claim) -> tuple[str, str, str] | None:
    """The means, their difference and the verdict."""
    one, other = (by_seed(results, arm, claim.measure) for arm in claim.arms)
    if not (one and other):
        return None
    difference = paired(one, other)
    assert difference
    means = " v ".join(f"{100 * summarise(values).mean:.1f}" for values in (one, other))
    return means, difference.in_points, verdict(claim, difference)


def page(results: Results, hardware: str, command: str) -> Iterator[str]:
    yield _OPENING.format(seeds=len(SEEDS), hardware=hardware, command=command)
    for question in QUESTIONS:
        yield f"## {question.title}\n\n{question.method}\n"
        judged = [cells(results, claim) for claim in question.claims]
        if not any(judged):
            yield "Not measured.\n"
            continue
        yield "| Claim | The paper | Ours | Difference | Verdict |\n|---|---|---|---|---|"
        for claim, ours in zip(question.claims, judged, strict=True):
            yield f"| {' | '.join([claim.words, claim.paper, *(ours or ('', '', 'not measured'))])} |"
        yield ""


def figure(results: Results, chart: Chart) -> Figure:
    """Of the points that have every seed."""
    curves: dict[str, dict[str | float, Summary]] = {}
    for name, arms in chart.curves.items():
        for arm in arms:
            if values := by_seed(results, arm, Measure()):
                curves.setdefault(name, {})[getattr(arm, chart.setting)] = summarise(values)
    drawn = draw(curves, {}, chart.across, "test accuracy", True, Palette())
    (axes,), places = drawn.axes, sorted({place for points in curves.values() for place in points})
    axes.set(title=chart.title, xscale=chart.scale, xticks=places)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="Each study's results.csv.")
    parser.add_argument("--hardware", required=True, help="What the runs are from, as in 'two cores of an AMD EPYC'.")
    parser.add_argument("--figures", type=Path, help="A folder for the two figures, which replace any there.")
    options = parser.parse_args()
    command = shlex.join(["python", "scripts/findings.py", *sys.argv[1:]])
    try:
        results = read_results(options.tables)
        print("\n".join(page(results, options.hardware, command)), end="")
        for chart in CHARTS if options.figures else ():
            options.figures.mkdir(parents=True, exist_ok=True)
            (options.figures / chart.file).write_bytes(rendered(figure(results, chart)))
    except (UserError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
