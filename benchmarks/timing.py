"""Fair timing on a noisy machine: contenders take turns, each in a process of its own."""

import multiprocessing
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import NamedTuple

import cpuinfo
import psutil

_SECONDS_PER_TURN, _WARM_UP_STEPS = 1.0, 2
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


def interleaved(contenders: Mapping[str, Callable[[], Callable[[], object]]], rounds: int) -> dict[str, Timing]:
    """Each contender is a picklable function that sets up, and returns the step to time."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(own_process()) for name in contenders}
        watched = {name: psutil.Process(process.submit(os.getpid).result()) for name, process in processes.items()}
        for ready in [processes[name].submit(_prepare, prepare) for name, prepare in contenders.items()]:
            ready.result()
        turns: dict[str, list[Timing]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, process in processes.items():
                time.sleep(0.3)  # lets the last contender's threads stop spinning
                turn = process.submit(_turn)
                megabytes = _most_resident(watched[name], turn.done)
                turns[name].append(Timing(turn.result(), megabytes))
    return {
        name: Timing(statistics.median(turn.seconds for turn in mine), max(turn.megabytes for turn in mine))
        for name, mine in turns.items()
    }


def time_command(arguments: Sequence[object]) -> Timing:
    """A whole command, with the memory of its worker processes. It must succeed."""
    start = time.perf_counter()
    with psutil.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        megabytes = _most_resident(process, lambda: process.poll() is not None)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, list(map(str, arguments)))
    return Timing(time.perf_counter() - start, megabytes)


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


def _prepare(prepare: Callable[[], Callable[[], object]]) -> None:
    global _step
    _step = prepare()
    for _ in range(_WARM_UP_STEPS):
        _step()


def _turn() -> float:
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS_PER_TURN:
        _step()
        steps += 1
    return (time.perf_counter() - start) / steps
