"""Lets a stopped attack carry on. Its work comes in the same order each time, so what is done can be read back."""

import json
from collections.abc import Callable

import numpy as np

from tfnoise.probes.attacks.goals import Found
from tfnoise.storage.journal import Arrays, Journal


class Replay:
    """Call it with each batch's work. `random` is left as that work left it."""

    def __init__(self, journal: Journal, random: np.random.Generator) -> None:
        self._journal, self._random = journal, random
        self._group, self._count = "", 0

    def __call__(self, work: Callable[[], Found]) -> Found:
        self._count += 1
        return Found(**self._once(f"{self._group}.{self._count}", lambda: work()._asdict()))

    def group(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        """Work of many batches, whose own results are kept only until it ends."""
        self._group, self._count = name, 0
        return self._once(name, work)

    def _once(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        generator = self._random.bit_generator
        arrays = self._journal.once(name, lambda: work() | {"random": np.array(json.dumps(generator.state))})
        generator.state = json.loads(str(arrays.pop("random")))
        return arrays
