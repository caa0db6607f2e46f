"""Trains a run that `gpu_export.py` saved, under JAX, and prints its curve. It needs no TensorFlow.

The step, the schedule and the first weights are tfnoise's own, except that a large backbone's kernels are drawn again.
The order of the images and their crops are drawn here, and batch norm keeps its running statistics at the end.
"""

import argparse
import itertools
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from saved_step import Runner, SavedStep, clock, random_draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--points", type=int, default=20, help="of the curve")
    options = parser.parse_args()
    saved, images = SavedStep.load(options.folder / "run.npz"), dict(np.load(options.folder / "images.npz"))
    print("| Epoch | Training loss | Training accuracy | Test accuracy | Seconds |\n" + "|---" * 5 + "|")
    for row in curve(saved, images, options.points):
        print(row, flush=True)


def curve(saved: SavedStep, images: Mapping[str, np.ndarray], points: int) -> Iterator[str]:
    about, rows, random = saved.about, images["rows"], np.random.default_rng(0)
    run, start = Runner(saved.programs, saved.variables | {"pixels": images["pixels"]}), time.perf_counter()
    steps, size, length = about["steps"], about["batch_size"], about["steps_per_call"]
    epochs, shrunk = math.ceil(steps * size / len(rows)), math.ceil(about["shrunk_share"] * steps)
    order = np.concatenate([random.permutation(rows) for _ in range(epochs)])[: steps * size].reshape(steps, size)
    draws = random_draws(about, order, images["labels"], random)
    if about["alternate_flips"]:
        draws[0][..., 2] = (order + np.arange(order.size).reshape(order.shape) // len(rows)) % 2
    for begin, end in itertools.pairwise(np.linspace(0, steps, points + 1).round().astype(int).tolist()):
        totals, step = [], begin
        while step < end:
            count = min(length, (min(end, shrunk) if step < shrunk else end) - step)
            batch = [part.take(range(step, step + length), axis=0, mode="clip") for part in draws]
            now = clock(step, count, steps, about["peak_rate"])
            totals.append(run("shrunk" if step < shrunk else "step", [*batch, *now]))
            step += count
        loss, accuracy, _ = np.sum(totals, axis=0) / (end - begin)
        right = _predictions(run, images["test_pixels"], about["scored"]) == images["test_labels"]
        cells = f"{end * size / len(rows):.0f} | {loss:.4g} | {accuracy:.2%} | {right.mean():.2%}"
        yield f"| {cells} | {time.perf_counter() - start:.0f} |"


def _predictions(run: Runner, pixels: np.ndarray, size: int) -> np.ndarray:
    batches = (pixels.take(range(first, first + size), axis=0, mode="clip") for first in range(0, len(pixels), size))
    return np.concatenate([np.asarray(run("score", [batch])[0]).argmax(axis=1) for batch in batches])[: len(pixels)]


if __name__ == "__main__":
    main()
