"""Times the steps that `gpu_export.py` saved, under JAX, beside PyTorch from the same weights. Needs no TensorFlow.

Each step has a process. All compile at once, and are then timed one at a time. It also runs on a CPU, as a check.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from saved_step import Runner, SavedStep, clock, random_draws

Step = Callable[[], Any]  # starts some steps, and returns their summed loss without waiting for it
_RATE, _ENDLESS = 0.002, 10**12  # so that the rate stays at its peak
_CHECKED_STEPS, _TOLERANCE = 3, 0.03
_SECONDS_PER_TURN = 0.4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=Path, nargs="+", help="the saved files")
    parser.add_argument("--rounds", type=int, default=3)
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with context.Manager() as manager, ProcessPoolExecutor(len(options.steps), context) as pool:
        print(pool.submit(_hardware).result(), "\n")
        print("| Network | Label | Batch | Ours, images/s | Tuned | Compiled | In a CUDA graph | Gap in loss |")
        print("|---" * 8 + "|", flush=True)
        shared = manager.Barrier(len(options.steps)), manager.Lock()
        gaps = list(pool.map(functools.partial(_compare, options.rounds, *shared), options.steps))
    if not np.max(gaps) < _TOLERANCE:
        raise SystemExit("The losses differ from PyTorch's.")


def _hardware() -> str:
    import jax
    import torch

    return f"{jax.devices()[0].device_kind}; jax {jax.__version__}, torch {torch.__version__}"


def _compare(rounds: int, barrier: Any, lock: Any, path: Path) -> float:
    """Prints a row. Returns the largest relative gap between our loss and PyTorch's, in the first steps on a batch."""
    from torch_step import TorchStep, free_memory

    try:
        saved = SavedStep.load(path)
        ours = Ours(saved)
        theirs = TorchStep(saved, ours.images, ours.labels[: len(ours.images)], _RATE)
        losses = np.array([(ours.on_first_batch(step), float(theirs.compiled())) for step in range(_CHECKED_STEPS)])
        gap = np.abs(losses[:, 0] / losses[:, 1] - 1).max()
        free_memory()
    finally:
        barrier.wait()
    with lock:
        contenders: dict[str, Step] = {
            "ours": ours,
            "tuned": theirs.eager,
            "compiled": theirs.compiled,
            "graph": theirs.in_a_graph(),
        }
        turns = [[seconds_per_call(step) for step in contenders.values()] for _ in range(rounds)]
        mine, *peers = map(statistics.median, zip(*turns, strict=True))
        about, mine = saved.about, mine / saved.about["steps_per_call"]
        cells = [about["model"], about["target"], about["batch_size"], f"{about['batch_size'] / mine:,.0f}"]
        cells += [*(f"{peer / mine:.2f}×" for peer in peers), f"{gap:.2%}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        del contenders, theirs
        free_memory()
    return float(gap)


class Ours:
    """On random pixels. Thumbnails are drawn from those on the device and augmented there, as in a real run."""

    def __init__(self, saved: SavedStep) -> None:
        import jax

        self._about, self._random = saved.about, np.random.default_rng(0)
        size, self._is_resident = self._about["batch_size"], "pixels" in saved.variables
        shape = saved.variables["pixels"].shape if self._is_resident else (size, *self._about["image"])
        pixels = self._random.integers(256, size=shape, dtype=np.uint8)
        self.images, self.labels = pixels[:size], self._random.integers(self._about["classes"], size=len(pixels))
        self._run = Runner(saved.programs, saved.variables | {"pixels": pixels})
        index = np.tile(np.arange(size), (self._about["steps_per_call"], 1))
        unmoved = [np.zeros((*index.shape, 3), np.int64), self.labels[index], index]
        self._first = jax.device_put(unmoved if self._is_resident else [pixels, self.labels, index[0]])

    def on_first_batch(self, step: int) -> float:
        return float(self._run("step", [*self._first, *clock(step, 1, _ENDLESS, _RATE)])[0])

    def __call__(self) -> Any:
        batch, count = self._first, self._about["steps_per_call"]
        if self._is_resident:
            index = self._random.integers(len(self.labels), size=(count, len(self.images)))
            batch = random_draws(self._about, index, self.labels, self._random)
        return self._run("step", [*batch, *clock(_CHECKED_STEPS, count, _ENDLESS, _RATE)])[0]


def seconds_per_call(step: Step) -> float:
    """The device is waited for only at the end, as in training."""
    float(step())
    start = time.perf_counter()
    float(step())
    calls, start = max(1, round(_SECONDS_PER_TURN / (time.perf_counter() - start))), time.perf_counter()
    float([step() for _ in range(calls)][-1])
    return (time.perf_counter() - start) / calls


if __name__ == "__main__":
    main()
