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
from tfnoise.storage.outputs import adopt, require_free
from tfnoise.studies.results import Runs, find_runs, measurements

TABLE, PAGE = "results.csv", "report.html"


def report(settings: ReportSettings) -> dict[str, Any]:
    paths = [absolute(path) for path in settings.paths]
    runs = {run: probes for path in paths for run, probes in find_runs(path).items()}
    if not any((run / run_files.METRICS).exists() for run in runs):
        raise UserError("None of those runs is finished, so there is nothing to report.")
    return write_report(runs, absolute(settings.out_dir or (paths[0] if len(paths) == 1 else "report")))


def check_report_folder(folder: Path) -> None:
    """Refuses one in which the report would replace someone's files."""
    table = folder / TABLE
    if table.is_file() and table.read_bytes().startswith(b"run,dataset,model,target,"):
        adopt(folder, (TABLE, PAGE))
    require_free([table, folder / PAGE])


def write_report(runs: Runs, folder: Path) -> dict[str, Any]:
    check_report_folder(folder)
    rows = measurements(runs)
    unfinished = [run.name for run in runs if not (run / run_files.METRICS).exists()]
    if unfinished:
        say(f"{len(unfinished)} unfinished runs are left out of the report.")
    write_measurements(folder / TABLE, rows)
    finished = len(runs) - len(unfinished)
    content = {"finished": finished, "unfinished": unfinished, "shared": shared_settings(rows)}
    write_page(folder / PAGE, "study.html", title=folder.name, sections=sections(rows), **content)
    return {
        "finished": finished,
        "measurements": len(rows),
        "results": str(folder / TABLE),
        "report": str(folder / PAGE),
    }
