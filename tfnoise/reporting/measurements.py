"""Measurements of runs, their summaries over seeds, and paired comparisons."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfnoise.reporting.intervals import t_interval
from tfnoise.storage.tables import write_table

Condition = tuple[tuple[str, Any], ...]  # settings and their values, but for the seed
BySeed = Mapping[int, float]


class Measurement(NamedTuple):
    run: str
    condition: Condition
    seed: int
    probe: str
    metric: str
    at: str | float  # the epoch, ε or layer, if the metric has one
    value: float


class Summary(NamedTuple):
    seeds: int
    mean: float
    median: float
    deviation: float | None
    low: float
    high: float


class Difference(NamedTuple):
    seeds: int
    mean: float
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        low, high = self.interval or (0, 0)
        return "higher" if low > 0 else "lower" if high < 0 else "unresolved"


def summarise(values: BySeed) -> Summary:
    found = np.array(list(values.values()))
    deviation = float(found.std(ddof=1)) if len(found) > 1 else None
    return Summary(len(found), float(found.mean()), float(np.median(found)), deviation, found.min(), found.max())


def paired(values: BySeed, baseline: BySeed) -> Difference | None:
    """Over the seeds that both have."""
    differences = [value - baseline[seed] for seed, value in values.items() if seed in baseline]
    return Difference(len(differences), float(np.mean(differences)), t_interval(differences)) if differences else None


def write_measurements(path: Path, rows: Sequence[Measurement]) -> None:
    settings = [name for name, _ in rows[0].condition] if rows else []
    cells = ([row.run, *(value for _, value in row.condition), *row[2:]] for row in rows)
    write_table(path, ["run", *settings, *Measurement._fields[2:]], cells)
