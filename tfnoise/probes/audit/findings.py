"""What an audit found about each image, as its review reads it back. It needs no TensorFlow."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.checks.reranking import rerank
from tfnoise.storage.arrays import read_arrays, write_arrays

_FINDINGS = ".findings.npz"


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
    neighbours: np.ndarray | None = None  # [N, k] positions, the nearest first

    def reranked(self, checked: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`score` and `suggested` anew, now that a person has given the `checked` positions these `labels`."""
        return rerank(self.labels, self.score, self.suggested, self.neighbours, checked, labels), self.suggested


def write_findings(folder: Path, findings: Findings) -> None:
    arrays = {name: value for name, value in vars(findings).items() if value is not None}
    write_arrays(folder / _FINDINGS, arrays | {"result": np.array(json.dumps(findings.result))})


def read_findings(folder: Path) -> Findings | None:
    """None unless the folder holds an audit in this release's form."""
    arrays, names = read_arrays(folder / _FINDINGS) or {}, {field.name for field in dataclasses.fields(Findings)}
    if {*arrays, "neighbours"} != names:
        return None
    return Findings(json.loads(arrays.pop("result").item()), **arrays)
