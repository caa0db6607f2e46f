"""Fair timing on a noisy machine: contenders take turns, each in a process of its own."""

import multiprocessing
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

import cpuinfo
import psutil

T = TypeVar("T")
Contenders = Mapping[str, Callable[[], Callable[[], object]]]
_SECONDS_PER_TURN = 1.0
_step: Callable[[], object]


class Timing(NamedTuple):
    seconds: float  # the median over turns
    megabytes: float  # the most that was resident


def hardware() -> str:
    cpu = cpuinfo.get_cpu_info()
    kind = "native bfloat16" if "avx512_bf16" in cpu["flags"] else "no bfloat16"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("tensorflow", "keras", "torch"))
    processor = f"{cpu['brand_raw']} (family {cpu.get('family')}, {kind})"
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}; {libraries}"


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def alone[T](function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Calls it in a new process, as TensorFlow and PyTorch do not share one well."""
    with own_process() as process:
        return process.submit(function, *arguments, **options).result()


class Turns(ExitStack):
    """Each contender is a picklable function that sets up, and returns the step to time."""

    def __init__(self, contenders: Contenders, warm_up_steps: int = 2) -> None:
        super().__init__()
        self._processes = {name: self.enter_context(own_process()) for name in contenders}
        self._watched = {name: psutil.Process(one.submit(os.getpid).result()) for name, one in self._processes.items()}
        for ready in [self._processes[name].submit(_prepare, one, warm_up_steps) for name, one in contenders.items()]:
            ready.result()

    def timings(self, rounds: int) -> dict[str, Timing]:
        turns: dict[str, list[Timing]] = {name: [] for name in self._processes}
        for _ in range(rounds):
            for name, process in self._processes.items():
                time.sleep(0.3)  # lets the last contender's threads stop spinning
                turn = process.submit(_turn)
                megabytes = _most_resident(self._watched[name], turn.done)
                turns[name].append(Timing(turn.result(), megabytes))
        return {
            name: Timing(statistics.median(turn.seconds for turn in mine), max(turn.megabytes for turn in mine))
            for name, mine in turns.items()
        }


def interleaved(contenders: Contenders, rounds: int, warm_up_steps: int = 2) -> dict[str, Timing]:
    with Turns(contenders, warm_up_steps) as turns:
        return turns.timings(rounds)


def time_command(arguments: Sequence[object]) -> Timing:
    """A whole command, with the memory of its worker processes. It must succeed."""
    start = time.perf_counter()
    with psutil.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        megabytes = _most_resident(process, lambda: process.poll() is not None)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, list(map(str, arguments)))
    return Timing(time.perf_counter() - start, megabytes)


def time_tfnoise(command: str, *words: object) -> Timing:
    return time_command([sys.executable, "-m", "tfnoise", command, *words])


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _most_resident(process: psutil.Process, is_done: Callable[[], bool]) -> float:
    most = 0
    while not is_done():
        with suppress(psutil.Error):  # a process may end while it is measured
            most = max(most, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    return most / 2**20


def _prepare(prepare: Callable[[], Callable[[], object]], warm_up_steps: int) -> None:
    global _step
    _step = prepare()
    for _ in range(warm_up_steps):
        _step()


def _turn() -> float:
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS_PER_TURN:
        _step()
        steps += 1
    return (time.perf_counter() - start) / steps
