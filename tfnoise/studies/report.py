"""Writes the table and the page for a set of runs: the work of `tfnoise.report`."""

from pathlib import Path
from typing import Any

from tfnoise.reporting.measurements import write_measurements
from tfnoise.reporting.pages import write_page
from tfnoise.reporting.study_page import sections, shared_settings
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.studies import ReportSettings
from tfnoise.storage import run_files
from tfnoise.studies.results import Runs, find_runs, measurements


def report(settings: ReportSettings) -> dict[str, Any]:
    paths = [absolute(path) for path in settings.paths]
    runs = {run: probes for path in paths for run, probes in find_runs(path).items()}
    if not any((run / run_files.METRICS).exists() for run in runs):
        raise UserError("None of those runs is finished, so there is nothing to report.")
    return write_report(runs, absolute(settings.out_dir or (paths[0] if len(paths) == 1 else "report")))


def write_report(runs: Runs, folder: Path) -> dict[str, Any]:
    rows = measurements(runs)
    unfinished = [run.name for run in runs if not (run / run_files.METRICS).exists()]
    if unfinished:
        say(f"{len(unfinished)} unfinished runs are left out of the report.")
    write_measurements(folder / "results.csv", rows)
    finished = len(runs) - len(unfinished)
    content = {"finished": finished, "unfinished": unfinished, "shared": shared_settings(rows)}
    write_page(folder / "report.html", "study.html", title=folder.name, sections=sections(rows), **content)
    return {
        "finished": finished,
        "measurements": len(rows),
        "results": str(folder / "results.csv"),
        "report": str(folder / "report.html"),
    }
