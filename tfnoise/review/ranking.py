"""Keeps the ranking in step with the decisions, on a thread of its own so that no decision waits for it."""

import json
import threading
import time
from typing import NamedTuple

from tfnoise.data.people.reviewed import Review
from tfnoise.probes.audit.review import Shown, sharpened

_LEAST_REST = 0.25  # seconds


class Ranked(NamedTuple):
    revision: int  # of the decisions that it knows
    content: bytes  # as JSON


class Ranker:
    def __init__(self, shown: Shown, review: Review) -> None:
        self._shown, self._review, self._stopped = shown, review, threading.Event()
        self.latest = self._ranked()
        threading.Thread(target=self._follow, name="ranker", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self) -> None:
        """It rests for as long as it worked, which leaves the browser a core."""
        worked = 0.0
        while not self._stopped.wait(max(_LEAST_REST, worked)):
            started = time.monotonic()
            if self._review.since(self.latest.revision)[0] != self.latest.revision:
                self.latest = self._ranked()
            worked = time.monotonic() - started

    def _ranked(self) -> Ranked:
        revision, decided = self._review.since(0)
        ranking = self._shown.ranking(*sharpened(self._shown.findings, decided)) | {"revision": revision}
        return Ranked(revision, json.dumps(ranking, separators=(",", ":")).encode())
