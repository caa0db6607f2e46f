"""Trains a run that `gpu_export.py` saved, under JAX, and prints its curve. It needs no TensorFlow.

The step, the schedule and the first weights are tfnoise's own, except that a large backbone's kernels are drawn again.
The order of the images and their crops are drawn here, and batch norm keeps its running statistics at the end.
"""

from __future__ import annotations  # a GPU's machine may have an older Python

import argparse
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from saved_step import Runner, SavedStep, clock, random_draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--points", type=int, default=20, help="of the curve")
    parser.add_argument("--stop_at", type=float, default=math.inf, help="an epoch")
    parser.add_argument("--seed", type=int, default=0, help="of the order and the crops")
    parser.add_argument("--twin", action="store_true", help="train in PyTorch, at the peak rate; give --stop_at")
    options = parser.parse_args()
    saved, images = SavedStep.load(options.folder / "run.npz"), dict(np.load(options.folder / "images.npz"))
    print("| Epoch | Training loss | Training accuracy | Test accuracy | Seconds |\n" + "|---" * 5 + "|")
    last = math.ceil(min(saved.about["steps"], options.stop_at * len(images["rows"]) / saved.about["batch_size"]))
    learner = (Twin if options.twin else Ours)(
        saved, images["pixels"], draws_of(saved.about, images, last, options.seed)
    )
    for row in curve(learner, images, last, options.points):
        print(row, flush=True)


def curve(learner: Ours | Twin, images: Mapping[str, np.ndarray], last: int, points: int) -> Iterator[str]:
    """Rows of the table, at equal spaces up to step `last`."""
    about, start = learner.about, time.perf_counter()
    for begin, end in itertools.pairwise(np.linspace(0, last, points + 1).round().astype(int).tolist()):
        loss, accuracy = learner.train(range(begin, end))
        right = _predictions(learner, images["test_pixels"], about["scored"]) == images["test_labels"]
        cells = f"{end * about['batch_size'] / len(images['rows']):.0f} | {loss:.4g} | {accuracy:.2%}"
        yield f"| {cells} | {right.mean():.2%} | {time.perf_counter() - start:.0f} |"


def draws_of(about: Mapping[str, Any], images: Mapping[str, np.ndarray], steps: int, seed: int) -> list[np.ndarray]:
    rows, size, random = images["rows"], about["batch_size"], np.random.default_rng(seed)
    epochs = [random.permutation(rows) for _ in range(math.ceil(steps * size / len(rows)))]
    order = np.concatenate(epochs)[: steps * size].reshape(steps, size)
    draws = random_draws(about, order, images["labels"], random)
    if about["alternate_flips"]:
        draws[0][..., 2] = (order + np.arange(order.size).reshape(order.shape) // len(rows)) % 2
    return draws


class Ours:
    def __init__(self, saved: SavedStep, pixels: np.ndarray, draws: list[np.ndarray]) -> None:
        self.about, self._draws = saved.about, draws
        self._run = Runner(saved.programs, saved.variables | {"pixels": pixels})

    def train(self, steps: range) -> np.ndarray:
        """Returns the mean loss and accuracy."""
        about, totals, step = self.about, [], steps.start
        length, shrunk = about["steps_per_call"], math.ceil(about["shrunk_share"] * about["steps"])
        while step < steps.stop:
            count = min(length, (min(steps.stop, shrunk) if step < shrunk else steps.stop) - step)
            batch = [part.take(range(step, step + length), axis=0, mode="clip") for part in self._draws]
            now = clock(step, count, about["steps"], about["peak_rate"])
            totals.append(self._run("shrunk" if step < shrunk else "step", [*batch, *now]))
            step += count
        return np.sum(totals, axis=0)[:2] / len(steps)

    def scores(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(self._run("score", [pixels])[0])


class Twin:
    """Plain PyTorch in float32, from the same weights and on the same batches, at the peak rate."""

    def __init__(self, saved: SavedStep, pixels: np.ndarray, draws: list[np.ndarray]) -> None:
        from torch_step import TorchStep

        self.about, self._pixels, self._draws = saved.about, pixels, draws
        plain = dataclasses.replace(saved, about=saved.about | {"precision": "float32"})
        self._step = TorchStep(plain, *self._batch(0), self.about["peak_rate"])
        self.scores = self._step.scores

    def train(self, steps: range) -> np.ndarray:
        return np.mean([self._step.on_batch(*self._batch(step)) for step in steps], axis=0)

    def _batch(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        (crops, labels, index), reach = (part[step] for part in self._draws), self.about["reach"]
        images, (height, width, _) = self._pixels[index], self.about["image"]
        images = np.where(crops[:, 2, None, None, None], images[:, :, ::-1], images)
        padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], self.about["padding"])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(1, 2))
        return windows[range(len(index)), *(crops[:, :2] + reach).T].transpose(0, 2, 3, 1), labels


def _predictions(learner: Ours | Twin, pixels: np.ndarray, size: int) -> np.ndarray:
    batches = (pixels.take(range(first, first + size), axis=0, mode="clip") for first in range(0, len(pixels), size))
    return np.concatenate([learner.scores(batch).argmax(axis=1) for batch in batches])[: len(pixels)]


if __name__ == "__main__":
    main()
