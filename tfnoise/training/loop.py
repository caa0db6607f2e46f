"""The training loop: steps, curves, checkpoints and the time left."""

import math
import time
from collections.abc import Callable

import numpy as np

from tfnoise.data.pipeline import Batches
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import bar, duration, say
from tfnoise.training.board import Board
from tfnoise.training.devices import Devices
from tfnoise.training.recipes import Plan
from tfnoise.training.run_folder import Progress, RunFolder
from tfnoise.training.step import Stepper, work_of

_CALLS_PER_REPORT, _SECONDS_PER_REPORT = 20, 2.0
_LEAST_STEPS_PER_POINT = 50
_MOST_TIME_SAVING = 0.05
_PICTURES = 4


class Loop:
    """Only the chief has a `board`, and only it writes. `measure` gives a point of the accuracy curves."""

    def __init__(
        self,
        stepper: Stepper,
        batches: Batches,
        plan: Plan,
        devices: Devices,
        folder: RunFolder,
        board: Board | None,
        measure: Callable[[], dict[str, float]],
    ) -> None:
        self._stepper, self._batches, self._plan, self._devices = stepper, batches, plan, devices
        self._folder, self._board, self._measure = folder, board, measure

    def run(self, progress: Progress, checkpoint_seconds: float) -> None:
        """Takes the steps that are left, keeping `progress` up to date."""
        try:
            self._run(progress, checkpoint_seconds)
            if progress.skipped > progress.total / 2:
                say(
                    f"{progress.skipped:,} of {progress.total:,} steps were skipped, as their gradients overflowed "
                    "float16, so the model has learnt little. Start a new run with --precision=float32."
                )
        except FloatingPointError as error:
            raise UserError(
                f"Training diverged by step {progress.total}: {error}. The last good checkpoint stays in "
                f"{self._folder.path}. Start a new run with a --learning_rate below {self._plan.peak_rate:g}"
                + (
                    ", or check your loss: it is given logits, not probabilities."
                    if self._folder.has_users_method
                    else "."
                )
            ) from error

    def _run(self, progress: Progress, checkpoint_seconds: float) -> None:
        plan, first = self._plan, progress.step
        points = self._curve_steps()
        started, stepping, timed_steps = time.perf_counter() - progress.seconds, 0.0, 0
        window, window_start, save_at = [], time.perf_counter(), time.perf_counter() + checkpoint_seconds
        calls, reported = self._stepper.run(self._batches, range(first, plan.steps), plan, {first + 1, *points}), first
        with bar("Training", plan.steps, "step", first) as shown:
            for step, totals in calls:
                window.append(totals)
                shown.update(step - progress.step)
                progress.step = step
                now, is_last = time.perf_counter(), progress.step == plan.steps
                is_due = len(window) >= _CALLS_PER_REPORT or now > min(save_at, window_start + _SECONDS_PER_REPORT)
                if not (is_due or is_last or progress.step in points or progress.step == first + 1):
                    continue  # reading a result waits for the device, so it is not done at every step
                taken, reported = step - reported, step
                loss, accuracy, skipped = np.sum(window, axis=0) / taken
                progress.skipped += round(float(skipped) * taken)
                if not np.isfinite(loss):
                    raise FloatingPointError("the loss is NaN or infinite")
                elapsed = time.perf_counter() - window_start
                speed = taken * plan.batch_size / elapsed
                if progress.step > first + 1:  # the first step builds the graph
                    if not timed_steps:
                        self._foretell(progress.step, elapsed / taken)
                    stepping, timed_steps = stepping + elapsed, timed_steps + taken
                progress.images_per_second = timed_steps * plan.batch_size / stepping if timed_steps else speed
                shown.set_postfix(loss=f"{loss:.3g}", accuracy=f"{accuracy:.1%}", refresh=False)
                if self._board:
                    values = {"loss/train": float(loss), "accuracy/train": float(accuracy)}
                    self._record(self._board, progress, values, speed if timed_steps else None, points)
                progress.seconds = time.perf_counter() - started
                if now > save_at or is_last:
                    save_at = self._save(progress, checkpoint_seconds)
                window, window_start = [], time.perf_counter()

    def _save(self, progress: Progress, checkpoint_seconds: float) -> float:
        """Returns when the next checkpoint is due."""
        before = time.perf_counter()
        if self._devices.is_chief:
            self._folder.save(self._stepper, progress)
        cost = time.perf_counter() - before
        return before + (max(checkpoint_seconds, cost / _MOST_TIME_SAVING) if checkpoint_seconds else 0)

    def _curve_steps(self) -> list[int]:
        """The end of each epoch, or of every few where epochs are short, but for the last step."""
        per_epoch = len(self._batches.examples) / self._plan.batch_size
        stride = per_epoch * math.ceil(_LEAST_STEPS_PER_POINT / per_epoch)
        return [step for step in map(math.ceil, np.arange(stride, self._plan.steps, stride)) if step < self._plan.steps]

    def _record(
        self, board: Board, progress: Progress, values: dict[str, float], speed: float | None, points: list[int]
    ) -> None:
        step = progress.total
        if progress.step in points:
            values |= self._measure()
            progress.history.append(
                {"step": step, "epoch": step * self._plan.batch_size / len(self._batches.examples), **values}
            )
            if progress.step in points[:: math.ceil(len(points) / (_PICTURES - 1))]:
                board.tensors(step)
        values["learning_rate"] = self._plan.rate(progress.step - 1)
        board.scalars(values | ({"images_per_second": speed} if speed else {}), step)

    def _foretell(self, step: int, step_seconds: float) -> None:
        plan, rule = self._plan, self._batches.examples.rule
        seconds = (
            step_seconds * work_of(range(step, plan.steps), plan, rule) / work_of(range(step - 1, step), plan, rule)
        )
        say(f"Training will take about {duration(seconds)}.")
        if self._devices.kind == "CPU" and self._plan.recipe.is_published:
            say(
                "The papers' recipes are made for GPUs. For an answer in minutes use --model=fast --recipe=fast, "
                "as configs/cifar10_crypt_fast.flags does."
            )
