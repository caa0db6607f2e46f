"""What the tests of the review share: findings without a judge, and servers of them."""

import dataclasses
import json
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tfnoise import api
from tfnoise.data.selection import select
from tfnoise.probes.audit.findings import Findings
from tfnoise.probes.audit.review import write_review
from tfnoise.review.serving import Server


def findings_of(source, flagged=60, labels=None, result=None, **settings):
    """The score follows the picture, as a judge's does. The suggestion is the next class."""
    selection = select(api.TrainSettings(source=source, labels=labels, **settings))
    dataset, examples = selection.dataset, selection.train + selection.test
    ranks = dataset.pictures.hashes[examples.row, 0].argsort(kind="stable").argsort()
    score, count = np.where(ranks < flagged, 0.999 - ranks * 1e-3, 0.1 - ranks * 1e-4), len(examples)
    about = {
        "dataset": dataset.name,
        "version": dataset.version,
        "labels": selection.label_set and selection.label_set.name,
        "judge": "a test",
        "warnings": [],
        "images": count,
        "flagged": flagged,
        "estimated_noise_rate": 0.25,
        "noise_rate_interval": [0.2, 0.31],
        "test_noise_rate": None,
        "careless_share": None,
        "outliers": 0,
        "poor_quality": 0,
        "copy_groups": 0,
        "confused_pairs": [],
        "annotators": [],
        "unjudged_classes": [],
        "report": str(Path("report.html").resolve()),
    }
    findings = Findings(
        result=about | (result or {}),
        row=examples.row,
        labels=examples.labels,
        score=score,
        flagged=ranks < flagged,
        suggested=(examples.labels + 1) % len(dataset.classes),
        typicality=1 - score,
        outlier=np.zeros(count, bool),
        poor_quality=np.full(count, "", "U8"),
        copy_group=np.zeros(count, int),
    )
    return StillFindings(**vars(findings)), dataset


@dataclasses.dataclass(frozen=True)
class StillFindings(Findings):
    """Decisions change no other score, so a test knows which image comes next."""

    def reranked(self, checked, labels):
        return self.score, self.suggested


def in_order(findings, dataset):
    """The ids, the most suspect first."""
    return dataset.examples.ids[findings.row[np.argsort(-findings.score)]].tolist()


def report_of(findings, dataset, path="report.html"):
    count = len(dataset.classes)
    write_review(Path(path), findings, dataset, 0.9 * np.eye(count) + 0.1 / count)
    return Path(path).resolve().as_uri()


@contextmanager
def served(findings, dataset, base=None):
    server = Server(findings, dataset, base)
    (thread := threading.Thread(target=server.run)).start()
    try:
        yield server.address
    finally:
        server.stop()
        thread.join()


def fetch(address, path="", body=None, **headers):
    """The status, the content and the headers. A body that is not bytes is sent as JSON."""
    if body is not None and not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
    request = urllib.request.Request(address.replace("/?", f"/{path}?"), body, headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read(), response.headers
