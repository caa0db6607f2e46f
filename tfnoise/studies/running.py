"""Does a study's jobs, or a share of them: the work of `tfnoise.study`."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tfnoise.reporting.study_page import unresolved_runs
from tfnoise.runtime.errors import quoted
from tfnoise.runtime.progress import duration, say
from tfnoise.settings.base import absolute
from tfnoise.settings.studies import StudySettings
from tfnoise.storage import run_files
from tfnoise.storage.files import locked, read_json, write_json
from tfnoise.studies.earlier import read_earlier, take_in
from tfnoise.studies.grid import Cell, expand
from tfnoise.studies.jobs import Job, Planner
from tfnoise.studies.more_seeds import seeds_at_each_look, with_seeds
from tfnoise.studies.report import TABLE, check_report_folder, write_report
from tfnoise.studies.results import STUDY, Run, measurements, read_study
from tfnoise.studies.workers import do_jobs


def study(settings: StudySettings) -> dict[str, Any]:
    """Does what is not done yet, then reports on all that is. `failed` names the jobs that went wrong."""
    cells, folder = expand(settings), absolute(settings.study_dir)
    if settings.dry_run:
        return {"runs": [{"name": cell.name} for cell in cells]}
    planner, looks = Planner(folder), seeds_at_each_look(cells, settings.most_seeds)
    for added in (*looks[1:], ()):
        runs, failures = _do(settings, cells, planner, len(looks))
        if failures or not added:
            break
        still_open = unresolved_runs(measurements(read_study(folder)), len(looks))
        chosen = [cell for cell, run in zip(cells, runs, strict=True) if run.folder.name in still_open]
        if not chosen:
            break
        say(f"Some comparisons are still open, so their conditions go up to {len(added)} seeds.")
        cells = with_seeds(cells, chosen, added)
    with locked(folder / STUDY):
        written = write_report(listed := read_study(folder), folder)
    _mention_others(folder, {run.folder.name for run in runs})
    return written | {
        "study_dir": str(folder),
        "runs": [
            {
                "name": run.name,
                "run_dir": str(run.folder),
                "finished": run.is_done or run.folder.name in listed.get(run.folder, Run()).earlier,
            }
            for run in runs
        ],
        "failed": failures,
    }


def _do(settings: StudySettings, cells: list[Cell], planner: Planner, looks: int) -> tuple[list[Job], list[str]]:
    """Returns each cell's run, and the failures."""
    folder, (index, count) = absolute(settings.study_dir), settings.share
    runs = [planner.run(cell.settings, cell.name) for cell in cells]
    probes, places = [planner.probes(cell) for cell in cells], [_inside(folder, run) for run in runs]
    with locked(folder / STUDY):
        if (folder / STUDY).exists():
            read_json(folder / STUDY)  # refuses another tool's file of that name
        else:
            take_in(folder / TABLE)
        check_report_folder(folder)
        earlier = read_earlier(folder)
        listing = {place: [_inside(folder, job) for job in jobs] for place, jobs in zip(places, probes, strict=True)}
        flags = {place: planner.flags(cell.settings) for place, cell in zip(places, cells, strict=True)}
        write_json(folder / STUDY, {"runs": listing, "flags": flags, "looks": looks})

    def is_left(job: Job) -> bool:
        run = job.needs[0] if job.needs else job
        return not job.is_done and job.folder.name not in earlier.get(run.folder.name, ())

    mine = slice(index % count, None, count)
    # Probes come last: by then another shard has most likely made the runs that they compare with.
    jobs = list(filter(is_left, [*runs[mine], *(job for jobs in probes[mine] for job in jobs)]))
    _announce(runs[mine], jobs, settings.jobs)
    return runs, do_jobs(jobs, settings.jobs)


def _mention_others(folder: Path, reported: set[str]) -> None:
    here = {path.parent.name for path in folder.glob(f"runs/*/{run_files.METRICS}")} - reported
    if others := here | read_earlier(folder).keys() - reported:
        hint = f" To see those that are here: tfnoise report {quoted(folder / 'runs')}" if here else ""
        say(f"The report leaves out {len(others)} earlier runs, which had other flags or other data.{hint}")


def _inside(folder: Path, job: Job) -> str:
    return job.folder.relative_to(folder).as_posix()


def _announce(runs: list[Job], jobs: list[Job], at_once: int) -> None:
    """`jobs` are those that are left. A probe needs its run here, even one that was measured elsewhere."""
    needed = {one.folder for job in jobs for one in (job, *job.needs)}
    left = [run for run in runs if run.folder in needed and not run.is_done]
    for run in runs:
        say(f"  {'to do  ' if run.folder in needed and not run.is_done else 'done   '}{run.name}")
    probes = sum(bool(job.needs) for job in jobs)
    say(f"{len(left)} of {len(runs)} runs and {probes} probes are left.")
    if left and (seconds := _forecast(left, at_once)):
        say(f"The runs will take about {duration(seconds)}{', before the probes' if probes else ''}.")


def _forecast(runs: list[Job], at_once: int) -> float | None:
    """In seconds. Without one, the run at fault will say why."""
    flags = "".join(f"{json.dumps(run.words)}\n" for run in runs)
    timed = subprocess.run(
        [sys.executable, "-m", "tfnoise.studies.pace", str(at_once)], input=flags, capture_output=True, text=True
    )
    return None if timed.returncode else float(timed.stdout)
