"""What an audit found about each image, as its review reads it back. It needs no TensorFlow."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.storage.arrays import read_arrays, write_arrays
from tfnoise.storage.files import read_json

RESULT, FINDINGS = "audit.json", ".findings.npz"


@dataclass(frozen=True)
class Findings:
    """The arrays are [N], over the audited images: the training images, then the test images."""

    result: dict[str, Any]  # what `audit.json` holds
    row: np.ndarray  # in `dataset.examples`, of the version that `result` names
    labels: np.ndarray  # the ones that were audited
    score: np.ndarray  # the chance that the label is wrong
    flagged: np.ndarray
    suggested: np.ndarray  # the likeliest class other than the label
    typicality: np.ndarray  # higher for an image that is a surer example of its label
    outlier: np.ndarray  # bool: it belongs to no class
    poor_quality: np.ndarray  # "", or a word such as "blank", "dark" or "blurred"
    copy_group: np.ndarray  # 0, or a number that near copies share; groups across splits or labels come first

    def reranked(self, checked: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`score` and `suggested` anew, now that a person has given the `checked` positions these `labels`."""
        score = self.score.copy()
        score[checked] = 0
        return score, self.suggested


def write_findings(folder: Path, findings: Findings) -> None:
    arrays = {name: value for name, value in vars(findings).items() if name != "result"}
    write_arrays(folder / FINDINGS, arrays)


def read_findings(folder: Path) -> Findings | None:
    """None unless the folder holds a whole audit by this release."""
    arrays = read_arrays(folder / FINDINGS) if (folder / RESULT).exists() else None
    if arrays is None or {*arrays, "result"} != {field.name for field in dataclasses.fields(Findings)}:
        return None
    return Findings(read_json(folder / RESULT), **arrays)
