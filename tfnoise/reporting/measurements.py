"""Measurements of runs, their summaries over seeds, and paired comparisons."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfnoise.reporting.intervals import t_interval
from tfnoise.storage.tables import write_table

Condition = tuple[tuple[str, Any], ...]  # settings and their values, but for the seed
BySeed = Mapping[int, float]
UNRESOLVED, NEGLIGIBLE, _ONE_POINT = "unresolved", "none above one point", 0.01


class Measurement(NamedTuple):
    run: str
    condition: Condition
    seed: int
    probe: str
    metric: str
    at: str | float  # the epoch, ε or layer, if the metric has one
    value: float
    job: str = ""  # the name of the folder that it was read from
    hardware: str = ""  # that trained the run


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
    is_share: bool = True

    @property
    def is_negligible(self) -> bool:
        return self.is_share and self.interval is not None and max(map(abs, self.interval)) <= _ONE_POINT

    @property
    def verdict(self) -> str:
        low, high = self.interval or (0, 0)
        return "higher" if low > 0 else "lower" if high < 0 else NEGLIGIBLE if self.is_negligible else UNRESOLVED

    @property
    def in_points(self) -> str:
        """As in "+1.8 (+1.0 to +2.6)"."""
        ends = " to ".join(f"{100 * end:+.1f}" for end in self.interval or ())
        return f"{100 * self.mean:+.1f} ({ends or ('one seed' if self.seeds == 1 else 'the same for each seed')})"


def summarise(values: BySeed) -> Summary:
    found = np.array(list(values.values()))
    deviation = float(found.std(ddof=1)) if len(found) > 1 else None
    return Summary(len(found), float(found.mean()), float(np.median(found)), deviation, found.min(), found.max())


def paired(values: BySeed, baseline: BySeed, looks: int = 1, is_share: bool = True) -> Difference | None:
    """Over the seeds that both have."""
    if not (differences := [value - baseline[seed] for seed, value in values.items() if seed in baseline]):
        return None
    return Difference(len(differences), float(np.mean(differences)), t_interval(differences, looks), is_share)


def write_measurements(path: Path, rows: Sequence[Measurement]) -> None:
    """Runs of release 0.3 recorded no hardware, and their table stays as it was."""
    settings = [name for name, _ in rows[0].condition] if rows else []
    last = None if any(row.hardware for row in rows) else Measurement._fields.index("job")
    cells = ([row.run, *(value for _, value in row.condition), *row[2:last]] for row in rows)
    write_table(path, ["run", *settings, *Measurement._fields[2:last]], cells)
