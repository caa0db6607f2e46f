"""What the review page holds. The audit writes it as one file, and `tfnoise review` serves it."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.reading import label_words
from tfnoise.data.people.reviewed import OPEN, REVIEWED, Decided, decided_in
from tfnoise.data.people.saved import file_hashes
from tfnoise.labels.hierarchies import readable
from tfnoise.probes.audit.findings import Findings
from tfnoise.probes.audit.previews import Previews
from tfnoise.reporting.pages import Page, image_address, scripted_page
from tfnoise.runtime.errors import quoted
from tfnoise.storage.files import fingerprint
from tfnoise.storage.outputs import output

MOST_IN_A_FILE, MOST_SERVED = 2000, 200_000  # suspect labels
_PAST_THE_FLAGGED = 60
_OTHER_PROBLEMS = 0.25  # of each other kind, as a share of the most suspect labels
_TYPICAL_EACH, _TYPICAL_IN_A_FILE = 6, 600
_MOST_AS_STORED, _FILE_SIDE = 300, 256  # more photos than that are made smaller, so that the file can be mailed
_TINY = 64 * 64
_MISTAKES_LISTED, _LARGEST_MATRIX = 10, 20
_SCRIPTS = ("basics", "served", "file", "queue", "picker", "views", "main")


class Shown:
    """The audited images that a page has. It counts them from 0, and calls those numbers items."""

    def __init__(self, findings: Findings, dataset: Dataset, positions: np.ndarray) -> None:
        self.findings, self.dataset, self.positions = findings, dataset, positions
        self.rows = findings.row[positions]
        self.items = np.full(len(dataset.examples), -1)  # by row
        self.items[self.rows] = np.arange(len(positions))

    def decisions(self, decided: Decided) -> list[tuple[int, int, str, int]]:
        """Item, label, who, and when in milliseconds."""
        columns = (self.items[decided.rows], decided.labels, decided.by, decided.at // 10**6)
        return [one for one in zip(*(column.tolist() for column in columns), strict=True) if one[0] >= 0]

    def ranking(self, score: np.ndarray, suggested: np.ndarray) -> dict[str, Any]:
        """`unseen` is how many wrong labels the rest of the dataset probably has."""
        own = score[self.positions]
        return {
            "order": np.argsort(-own, kind="stable").tolist(),
            "score": np.rint(own * 10_000).astype(int).tolist(),  # as whole numbers, which are quick to send
            "suggested": suggested[self.positions].tolist(),
            "unseen": float(score.sum() - own.sum()),
        }

    def page(
        self, decided: Decided, matrix: np.ndarray | None, typical: list[np.ndarray], previews: Previews, **own: Any
    ) -> Page:
        """`own` is what only the served page has, or only the file."""
        findings, dataset, positions, result = self.findings, self.dataset, self.positions, self.findings.result
        names = [readable(name) for name in dataset.classes]
        quality, groups = findings.poor_quality[positions], findings.copy_group[positions]
        elsewhere = decided.rows[(decided.labels != OPEN) & (self.items[decided.rows] < 0)]
        data = {
            "names": names,
            "ids": dataset.examples.ids[self.rows].tolist(),
            "labels": findings.labels[positions].tolist(),
            "firstTest": int(np.sum(self.rows < len(dataset.train))),
            "flagged": np.flatnonzero(findings.flagged[positions]).tolist(),
            "outliers": np.flatnonzero(findings.outlier[positions]).tolist(),
            "poor": [[item, str(quality[item])] for item in np.flatnonzero(quality != "").tolist()],
            "copies": [
                [item, int(groups[item]), int(previews.areas[self.rows[item]])]
                for item in np.flatnonzero(groups).tolist()
            ],
            "typical": [[item for item in self.items[findings.row[some]].tolist() if item >= 0] for some in typical],
            "confused": [sorted(map(dataset.classes.index, pair["classes"])) for pair in result["confused_pairs"]],
            "decidedElsewhere": file_hashes(dataset, elsewhere),
            "isDoubtful": bool(result["warnings"]),
            "images": len(findings.row),
            "begunAt": time.time_ns() // 10**6,
        }
        return scripted_page(
            "review",
            _SCRIPTS,
            is_served="pictures" not in own,
            data=data | own,
            result=result,
            names=names,
            flags=dataset.flags,
            mistakes=[] if matrix is None else _commonest_mistakes(matrix, names, findings.labels),
            matrix=None if matrix is None or len(matrix) > _LARGEST_MATRIX else matrix.tolist(),
            is_tiny=bool(np.median(previews.areas) <= _TINY),
        )


def write_review(path: Path, findings: Findings, dataset: Dataset, matrix: np.ndarray) -> None:
    """With the decisions that `reviewed` has so far."""
    decided, previews, result = decided_in(dataset), Previews(dataset), findings.result
    score, suggested = sharpened(findings, decided)
    suspects = suspects_of(findings, score, MOST_IN_A_FILE, int(findings.flagged.sum()) + _PAST_THE_FLAGGED)
    needed = np.union1d(findings.labels[suspects], suggested[suspects])
    each = int(np.clip(_TYPICAL_IN_A_FILE // len(needed), 1, _TYPICAL_EACH))
    typical = [some[: each * (label in needed)] for label, some in enumerate(typical_of(findings, dataset))]
    shown = Shown(findings, dataset, np.union1d(suspects, np.concatenate(typical)))

    side = _FILE_SIDE if len(shown.rows) > _MOST_AS_STORED else None
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        pictures = list(pool.map(lambda row: image_address(*previews.small(row, side)), shown.rows.tolist()))
    words = label_words(dataset.classes, as_decisions=True)
    # Imported as a set of its own, the saved file stands in for the audited labels, so it must carry what they changed.
    audited = np.full(len(dataset.examples), DROPPED)
    audited[findings.row] = findings.labels
    carried = np.flatnonzero(audited != dataset.examples.labels)
    base = f" --labels={quoted(result['labels'])}" if result["labels"] not in (None, REVIEWED) else ""
    page = shown.page(
        decided,
        matrix,
        typical,
        previews,
        pictures=pictures,
        hashes=file_hashes(dataset, shown.rows),
        words=words,
        carried=[[dataset.examples.ids[row], words[audited[row]]] for row in carried],
        version=dataset.version,
        scope=fingerprint(dataset.name, dataset.folder.parent),
        command=f"tfnoise review {dataset.flags}{base} --import_csv=",
        ranking=shown.ranking(score, suggested),
        decisions=shown.decisions(decided),
    )
    with output(path) as stage:
        stage.write_text(page.html, encoding="utf-8")


def sharpened(findings: Findings, decided: Decided) -> tuple[np.ndarray, np.ndarray]:
    """The scores and suggestions in the light of these decisions. A decided image has the score 0."""
    _, positions, own = np.intersect1d(findings.row, decided.rows, assume_unique=True, return_indices=True)
    labels = decided.labels[own]
    checked, score, suggested = labels >= 0, findings.score, findings.suggested
    if checked.any():
        score, suggested = findings.reranked(positions[checked], labels[checked])
    score = score.astype(float)
    score[positions[labels != OPEN]] = 0
    return score, suggested


def suspects_of(findings: Findings, score: np.ndarray, most: int, wanted: int) -> np.ndarray:
    """Positions: `wanted` labels but at most `most`, some of each other kind of problem, and the copies of them all.

    Flagged images that have been decided follow the rest, so that they can be looked at again.
    """
    others, groups = int(most * _OTHER_PROBLEMS), findings.copy_group
    order = np.argsort(-score, kind="stable")
    labels = np.concatenate([order[:wanted], order[wanted:][findings.flagged[order[wanted:]]]])[:most]
    copies = np.flatnonzero(groups)
    copies = copies[np.argsort(groups[copies], kind="stable")]
    kinds = [np.flatnonzero(findings.outlier), np.flatnonzero(findings.poor_quality != ""), copies]
    chosen = np.concatenate([labels, *(some[:others] for some in kinds)])
    return np.union1d(chosen, np.setdiff1d(copies[np.isin(groups[copies], groups[chosen])], chosen)[:others])


def typical_of(findings: Findings, dataset: Dataset) -> list[np.ndarray]:
    """For each class, the positions of its surest examples, of which no two are copies."""
    order = np.argsort(-findings.typicality, kind="stable")
    is_sound = ~(findings.flagged | findings.outlier | (findings.poor_quality != ""))[order]
    order = order[is_sound]
    is_first = findings.copy_group[order] == 0
    is_first[np.unique(findings.copy_group[order], return_index=True)[1]] = True
    order = order[is_first]
    order = order[np.argsort(findings.labels[order], kind="stable")]
    starts = np.searchsorted(findings.labels[order], np.arange(1, len(dataset.classes)))
    return [some[:_TYPICAL_EACH] for some in np.split(order, starts)]


def _commonest_mistakes(matrix: np.ndarray, names: list[str], labels: np.ndarray) -> list[tuple[str, str, float]]:
    """Those that come to most of an image, at least."""
    is_seen = matrix * np.bincount(labels, minlength=len(matrix))[:, None] > 0.5
    mistakes = matrix * is_seen * (1 - np.eye(len(matrix)))
    places = np.unravel_index(np.argsort(-mistakes, axis=None)[:_MISTAKES_LISTED], mistakes.shape)
    rows = ((names[true], names[given], mistakes[true, given]) for true, given in zip(*places, strict=True))
    return [row for row in rows if row[2] >= 0.0005]
