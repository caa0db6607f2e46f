"""Adds seeds to a study in a few stages that are fixed beforehand, so that its intervals can allow for them."""

import dataclasses
import re
from collections.abc import Sequence

from tfnoise.runtime.errors import UserError
from tfnoise.studies.grid import MOST_RUNS, Cell


def seeds_at_each_look(cells: Sequence[Cell], most: int | None) -> list[list[int]]:
    """The grid's own, and then twice as many each time."""
    looks = [list(dict.fromkeys(cell.settings.seed for cell in cells))]
    if most and len(looks[0]) < 2:
        raise UserError("--most_seeds needs two seeds or more to begin with, as in --seed=0,1,2.")
    if most and len(cells) * most / len(looks[0]) > MOST_RUNS:
        raise UserError(f"With --most_seeds={most}, the study could have more than {MOST_RUNS:,} runs.")
    while most and len(seeds := looks[-1]) < most:
        looks.append([*seeds, *range(max(seeds) + 1, max(seeds) + 1 + min(len(seeds), most - len(seeds)))])
    return looks


def with_seeds(cells: Sequence[Cell], chosen: Sequence[Cell], seeds: Sequence[int]) -> list[Cell]:
    """The `chosen` conditions get any of these seeds that they lack, without probes."""
    found = {cell.settings: cell for cell in cells}
    for cell, seed in ((cell, seed) for cell in chosen for seed in seeds):
        settings = dataclasses.replace(cell.settings, seed=seed)
        found.setdefault(settings, Cell(settings, re.sub(r"seed=\d+$", f"seed={seed}", cell.name)))
    return list(found.values())
