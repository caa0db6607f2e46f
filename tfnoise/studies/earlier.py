"""Measurements from tables of other machines or times, which stand in for runs that are not here."""

import shutil
from pathlib import Path

from tfnoise.reporting.measurements import Measurement
from tfnoise.storage.files import checksum
from tfnoise.storage.outputs import claim_output
from tfnoise.storage.tables import read_table

EARLIER = "earlier"
OBSERVED = ("test_set", "outdated")  # those of a run's settings that its flags do not give
_COLUMNS = tuple(name for name in Measurement._fields if name != "condition")

Earlier = dict[str, dict[str, list[Measurement]]]  # by the names of the run's folder and of the job's


def take_in(table: Path) -> None:
    """Keeps a table that came without its study, which is about to be written again."""
    if table.is_file() and b",value,job,hardware" in table.read_bytes().partition(b"\n")[0]:
        (folder := table.parent / EARLIER).mkdir(exist_ok=True)
        shutil.copy2(table, folder / f"results-{checksum(table):08x}.csv")
        claim_output(table)


def read_earlier(study: Path) -> Earlier:
    """Of two tables that have one job, the first by name counts."""
    found: Earlier = {}
    for path in sorted((study / EARLIER).glob("*.csv"), reverse=True):
        jobs: dict[tuple[str, str], list[Measurement]] = {}
        for row in _rows(path):
            jobs.setdefault((row.run, row.job), []).append(row)
        for (run, job), rows in jobs.items():
            found.setdefault(run, {})[job] = rows
    return found


def _rows(path: Path) -> list[Measurement]:
    table, rows = read_table(path, *({name: (name,) for name in names} for names in (_COLUMNS, OBSERVED))), []
    for number, cells in enumerate(zip(*table.columns.values(), strict=True)):
        row = dict(zip(table.columns, cells, strict=True))
        observed = tuple((name, row.get(name) or None) for name in OBSERVED)
        try:
            at = float(row["at"]) if row["at"][:1].isdigit() and row["probe"].split()[0] != "cca" else row["at"]
            seed, value = int(row["seed"]), float(row["value"])
        except (ValueError, IndexError) as error:
            raise table.error(number, f"this is not a row as tfnoise study writes them ({error}).") from error
        rows.append(
            Measurement(row["run"], observed, seed, row["probe"], row["metric"], at, value, row["job"], row["hardware"])
        )
    return rows
