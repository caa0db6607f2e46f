"""Saves the parts of a long computation as they finish, so that the same command carries on after a stop."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise import __version__
from tfnoise.runtime.progress import say
from tfnoise.storage.arrays import read_arrays, write_arrays
from tfnoise.storage.files import fingerprint

Arrays = dict[str, np.ndarray]
_SECONDS_BETWEEN_STATES = 30.0


class Journal:
    """`key` is all that the results depend on. With no folder, nothing is saved."""

    def __init__(self, folder: Path | None = None, *key: object) -> None:
        self._folder = folder / f".progress-{fingerprint(__version__, key)}" if folder else None
        self._due = time.monotonic() + _SECONDS_BETWEEN_STATES
        if self._folder and any(self._folder.glob("*.npz")):
            say("Carrying on from where this command was stopped.")

    def within(self, *key: object) -> Journal:
        """For parts that depend on more."""
        return Journal(self._folder, *key)

    def once(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """What it gave before, if it has run. Parts named below it, as `name.part`, are then no longer needed."""
        if (arrays := self.load(name)) is None:
            self.save(name, arrays := compute())
            for part in self._folder.glob(f"{name}.*.npz") if self._folder else ():
                part.unlink()
        return arrays

    def steps(self, name: str, count: int, variables: Sequence[Any]) -> Iterator[int]:
        """The steps of a loop that are left. `variables` are all its state: they are restored, and saved at times."""
        for step in range(self.restore(name, variables), count):
            yield step
            self.keep(name, step + 1, variables)

    def restore(self, name: str, variables: Sequence[Any]) -> int:
        """Returns the number of steps that had been taken."""
        if not (state := self.load(name)):
            return 0
        for number, variable in enumerate(variables):
            variable.assign(state[str(number)])
        return int(state["step"])

    def keep(self, name: str, steps: int, variables: Sequence[Any]) -> None:
        """Saves them, if that was last done long enough ago."""
        if self._folder and time.monotonic() >= self._due:
            values = {str(number): variable.numpy() for number, variable in enumerate(variables)}
            self.save(name, values | {"step": np.array(steps)})
            self._due = time.monotonic() + _SECONDS_BETWEEN_STATES

    def load(self, name: str) -> Arrays | None:
        return read_arrays(self._folder / f"{name}.npz") if self._folder else None

    def save(self, name: str, arrays: Arrays) -> None:
        if self._folder:
            write_arrays(self._folder / f"{name}.npz", arrays)

    def finish(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
