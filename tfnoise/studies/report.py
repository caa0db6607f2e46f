"""Writes the tables, the figures and the page for a set of runs: the work of `tfnoise.report`."""

import itertools
from pathlib import Path
from typing import Any

from tfnoise.reporting import figures
from tfnoise.reporting.measurements import write_measurements
from tfnoise.reporting.pages import write_page
from tfnoise.reporting.study_page import Section, sections, shared_settings
from tfnoise.reporting.study_tables import latex
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.studies import ReportSettings
from tfnoise.storage.files import slug
from tfnoise.storage.outputs import adopt, is_free, output, require_free, written_in
from tfnoise.studies.results import Runs, find_runs, is_measured, measurements

TABLE, PAGE, LATEX, FIGURES = "results.csv", "report.html", "tables.tex", "figures"
_LONGEST_NAME = 100


def report(settings: ReportSettings) -> dict[str, Any]:
    paths = [absolute(path) for path in settings.paths]
    runs = {folder: run for path in paths for folder, run in find_runs(path).items()}
    if not any(is_measured(*one) for one in runs.items()):
        raise UserError("None of those runs is finished, so there is nothing to report.")
    return write_report(runs, absolute(settings.out_dir or (paths[0] if len(paths) == 1 else "report")))


def check_report_folder(folder: Path) -> None:
    """Refuses one in which the report would replace someone's files."""
    table = folder / TABLE
    if table.is_file() and table.read_bytes().startswith(b"run,dataset,model,target,"):
        adopt(folder, (TABLE, PAGE))
    require_free([table, folder / PAGE, folder / LATEX])


def write_report(runs: Runs, folder: Path) -> dict[str, Any]:
    check_report_folder(folder)
    rows = measurements(runs)
    unfinished = [path.name for path, run in runs.items() if not is_measured(path, run)]
    if unfinished:
        say(f"{len(unfinished)} unfinished runs are left out of the report.")
    write_measurements(folder / TABLE, rows)
    finished = len(runs) - len(unfinished)
    looks = max((run.looks for run in runs.values()), default=1)
    found, content = sections(rows, looks), {"finished": finished, "unfinished": unfinished, "looks": looks}
    write_page(folder / PAGE, "study.html", title=folder.name, sections=found, shared=shared_settings(rows), **content)
    with output(folder / LATEX) as stage:
        stage.write_text(latex((one.caption, one.table, one.note) for one in found if one.table), encoding="utf-8")
    _write_figures(found, folder / FIGURES)
    return {
        "finished": finished,
        "measurements": len(rows),
        "results": str(folder / TABLE),
        "report": str(folder / PAGE),
        "tables": str(folder / LATEX),
        "figures": str(folder / FIGURES),
    }


def _write_figures(found: list[Section], folder: Path) -> None:
    """An earlier report's figures go, unless they have been edited."""
    paths: dict[Path, Section] = {}
    for section in found:
        stem = slug(section.caption.replace("ε", "epsilon")).lower().replace(".", "_")[:_LONGEST_NAME]
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        paths[next(path for name in names if (path := folder / f"{name}.pdf") not in paths)] = section
    for path, section in paths.items():
        figures.save(section.figure, path)
    for path in {folder / name for name in written_in(folder)} - paths.keys():
        if path.suffix == ".pdf" and path.parent == folder and is_free(path):
            path.unlink(missing_ok=True)
