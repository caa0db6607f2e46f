"""Does jobs, each in a process of its own, so that a crash or a lack of memory ends only that job."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import SimpleQueue

from tfnoise.runtime.nvidia import gpu_places
from tfnoise.runtime.progress import say
from tfnoise.storage.files import locked
from tfnoise.studies.jobs import Job

_LOG = "log.txt"
_UTF8 = {"PYTHONUTF8": "1"}


def do_jobs(jobs: Sequence[Job], at_once: int) -> list[str]:
    """Starts them in order. Returns a line for each that failed."""
    workers = _Workers(at_once)

    def do_numbered(number: int) -> None:
        say(f"[{number + 1}/{len(jobs)}] {jobs[number].name}")
        workers.do(jobs[number])

    try:
        with ThreadPool(at_once) as pool:
            list(pool.imap_unordered(do_numbered, range(len(jobs))))
    finally:
        workers.stop()
    return list(workers.failures.values())


class _Workers:
    def __init__(self, at_once: int) -> None:
        self._places: SimpleQueue[dict[str, str]] = SimpleQueue()
        for place in gpu_places(at_once):
            self._places.put(place)
        self.failures: dict[Path, str] = {}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting, self._is_stopped = threading.Lock(), False

    def do(self, job: Job) -> None:
        for need in job.needs:
            self.do(need)
        if not all(need.is_done for need in job.needs):
            return
        log = job.folder / _LOG
        with locked(log):
            if job.is_done or job.folder in self.failures or not (code := self._run(job, log)):
                return
            last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            cause = last if code > 0 else f"ended by signal {-code}, perhaps for lack of memory"
            self.failures[job.folder] = f"{job.name}: {cause} (see {log})"
            say(f"Failed: {self.failures[job.folder]}")

    def stop(self) -> None:
        """An interrupt reaches only the main thread, and must leave no job running."""
        with self._starting:
            self._is_stopped = True
        for process in self._processes:
            process.kill()
            process.wait()

    def _run(self, job: Job, log: Path) -> int | None:
        """The exit status, or None once the study is stopping."""
        command = [sys.executable, "-m", f"tfnoise.{job.command}", *job.words]
        place = self._places.get()
        try:
            with self._starting, log.open("a", encoding="utf-8") as file:
                if self._is_stopped:
                    return None
                process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | place | _UTF8)
                self._processes.append(process)
            code = process.wait()
        finally:
            self._places.put(place)
        return None if self._is_stopped else code
