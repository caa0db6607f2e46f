"""Does a study's jobs, or a share of them: the work of `tfnoise.study`."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tfnoise.runtime.progress import duration, say
from tfnoise.settings.base import absolute
from tfnoise.settings.studies import StudySettings
from tfnoise.storage.files import locked, read_json, write_json
from tfnoise.studies.grid import expand
from tfnoise.studies.jobs import Job, Planner
from tfnoise.studies.report import check_report_folder, write_report
from tfnoise.studies.results import STUDY, read_study
from tfnoise.studies.workers import do_jobs


def study(settings: StudySettings) -> dict[str, Any]:
    """Does what is not done yet, then reports on all that is. `failed` names the jobs that went wrong."""
    cells, folder = expand(settings), absolute(settings.study_dir)
    if settings.dry_run:
        return {"runs": [{"name": cell.name} for cell in cells]}
    planner, (index, count) = Planner(folder), settings.share
    runs = [planner.run(cell.settings, cell.name) for cell in cells]
    probes = [planner.probes(cell) for cell in cells]
    with locked(folder / STUDY):
        check_report_folder(folder)
        if (folder / STUDY).exists():
            read_json(folder / STUDY)  # refuses another tool's file of that name
        listing = {
            _inside(folder, run): [_inside(folder, job) for job in jobs] for run, jobs in zip(runs, probes, strict=True)
        }
        write_json(folder / STUDY, {"runs": listing})

    mine = slice(index % count, None, count)
    # Probes come last: by then another shard has most likely made the runs that they compare with.
    jobs = [*runs[mine], *(job for jobs in probes[mine] for job in jobs)]
    _announce(runs[mine], jobs, settings.jobs)
    failures = do_jobs([job for job in jobs if not job.is_done], settings.jobs)
    with locked(folder / STUDY):
        written = write_report(read_study(folder), folder)
    return written | {
        "study_dir": str(folder),
        "runs": [{"name": run.name, "run_dir": str(run.folder), "finished": run.is_done} for run in runs],
        "failed": failures,
    }


def _inside(folder: Path, job: Job) -> str:
    return job.folder.relative_to(folder).as_posix()


def _announce(runs: list[Job], jobs: list[Job], at_once: int) -> None:
    for run in runs:
        say(f"  {'done   ' if run.is_done else 'to do  '}{run.name}")
    left = [run for run in runs if not run.is_done]
    probes = sum(not job.is_done for job in jobs) - len(left)
    say(f"{len(left)} of {len(runs)} runs and {probes} probes are left.")
    if left:
        flags = "".join(f"{json.dumps(run.words)}\n" for run in left)
        timed = subprocess.run(
            [sys.executable, "-m", "tfnoise.studies.pace", str(at_once)], input=flags, capture_output=True, text=True
        )
        if timed.returncode == 0:  # if not, the run at fault will say why
            say(f"The runs will take about {duration(float(timed.stdout))}{', before the probes' if probes else ''}.")
