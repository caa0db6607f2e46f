"""From a dataset to its review in a browser: the work of `tfnoise.review`."""

import logging
import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import waitress
from waitress import wasyncore

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_lookup import open_label_set
from tfnoise.data.label_sets import DROPPED, LabelSet
from tfnoise.data.people.reviewed import OPEN, REVIEWED, Review, decided_in
from tfnoise.data.people.saved import add_saved
from tfnoise.data.versions import find_version
from tfnoise.probes.audit.auditing import current_findings
from tfnoise.probes.audit.findings import Findings
from tfnoise.probes.audit.folders import MATRIX
from tfnoise.probes.audit.review import MOST_SERVED, Shown, suspects_of, typical_of
from tfnoise.review.ranking import Ranker
from tfnoise.review.routes import HOST, application
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.probes import AuditSettings
from tfnoise.settings.review import ReviewSettings
from tfnoise.storage.tables import read_rows

_THREADS = 8  # more than the six requests that a browser makes at once, so a decision never queues behind pictures


class Server:
    """`base` is the label set that was audited, as for a `Review`."""

    def __init__(self, findings: Findings, dataset: Dataset, base: str | None, port: int = 0) -> None:
        review, token = Review(dataset, base), secrets.token_urlsafe(24)
        suspects = suspects_of(findings, findings.score, MOST_SERVED, MOST_SERVED)
        shown = Shown(findings, dataset, np.union1d(suspects, np.concatenate(typical_of(findings, dataset))))
        self._ranker = Ranker(shown, review)
        app = application(shown, review, self._ranker, _matrix(findings, dataset), token)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each picture that has to wait
        self._sockets: dict[int, Any] = {}
        self._server = waitress.create_server(app, self._sockets, host=HOST, port=port, threads=_THREADS)
        self.address = f"http://{HOST}:{self._server.effective_port}/?token={token}"

    def run(self) -> None:
        """Until Ctrl+C, or until another thread calls `stop`."""
        try:
            self._server.run()
        finally:
            self._ranker.stop()
            self._server.task_dispatcher.shutdown()
            wasyncore.close_all(self._sockets)

    def stop(self) -> None:
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))


def review(settings: ReviewSettings) -> dict[str, Any]:
    """Serves the page until it is interrupted, or imports a file. Returns what `reviewed` then holds."""
    _require_free(settings.port)  # before what may be a long bake and audit
    dataset = open_dataset(settings)
    base = _state_name(open_label_set(dataset, settings))
    if settings.import_csv:
        added = add_saved(dataset, absolute(settings.import_csv), base or REVIEWED)
        return _summary(dataset) | {"imported": added._asdict()}
    findings = current_findings(settings.recast(AuditSettings))
    dataset = find_version(dataset.folder, findings.result["version"]) or dataset
    server = Server(findings, dataset, base, settings.port)
    say(f"Review {dataset.name} at {server.address}\nDecisions are saved as you make them. Ctrl+C stops.")
    if settings.browser:  # a text browser would not return
        threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
    server.run()
    return _summary(dataset)


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"Port {port} cannot be used ({error.strerror}). Leave --port out to take a free one."
        ) from error


def _state_name(label_set: LabelSet | None) -> str | None:
    """People's labels may change later, and a state of `reviewed` must not change with them."""
    if label_set is None:
        return None
    return f"{label_set.name}@{state}" if (state := label_set.about.get("state")) else label_set.name


def _matrix(findings: Findings, dataset: Dataset) -> np.ndarray | None:
    """None if its file has been moved or spoilt since, as the review can do without it."""
    with suppress(OSError, ValueError):
        _, *rows = read_rows(Path(findings.result["report"]).with_name(MATRIX), bool, "a matrix", ",")
        return np.array([cells[1:] for _, cells in rows], float).reshape((len(dataset.classes),) * 2)
    return None


def _summary(dataset: Dataset) -> dict[str, Any]:
    decided = decided_in(dataset)
    labels, own = decided.labels, dataset.examples.labels[decided.rows]
    return {
        "dataset": dataset.name,
        "dataset_flags": dataset.flags,
        "labels": REVIEWED,
        "decided": int(np.sum(labels != OPEN)),
        "relabelled": int(np.sum((labels >= 0) & (labels != own))),
        "dropped": int(np.sum(labels == DROPPED)),
        "imported": None,
    }
