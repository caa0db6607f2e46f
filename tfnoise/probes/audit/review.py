"""The page on which a person goes through the suspects."""

import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.images import ResizeRule
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.reading import label_words
from tfnoise.labels.hierarchies import readable
from tfnoise.probes.audit.findings import Findings
from tfnoise.reporting import figures
from tfnoise.reporting.pages import image_address, write_page
from tfnoise.storage.files import fingerprint

MOST_SHOWN = 2000
_SHOWN_PAST_THE_FLAGGED, _PAIRS_SHOWN, _PHOTO_SIDE = 60, 10, 176


def write_review(path: Path, findings: Findings, dataset: Dataset, matrix: np.ndarray) -> None:
    result, classes, order = findings.result, dataset.classes, np.argsort(-findings.score, kind="stable")
    examples = dataclasses.replace(dataset.examples[findings.row], labels=findings.labels)
    dropped = sorted(set(dataset.examples.ids) - set(examples.ids))
    shown = order[: min(MOST_SHOWN, result["flagged"] + _SHOWN_PAST_THE_FLAGGED)]
    suspects = [
        {
            "id": examples.ids[row],
            "given": int(examples.labels[row]),
            "suggested": int(findings.suggested[row]),
            "score": float(findings.score[row]),
            "flagged": bool(findings.flagged[row]),
            "picture": picture,
        }
        for row, picture in zip(shown, _pictures(examples[shown]), strict=True)
    ]
    # The saved decisions replace the audited label set, so they must carry what it changed.
    is_carried = examples.labels != examples.clean
    is_carried[shown] = False
    carried = [
        [image, classes[label]]
        for image, label in zip(examples.ids[is_carried], examples.labels[is_carried], strict=True)
    ]
    words = label_words(classes, as_decisions=True)
    data: dict[str, Any] = {
        "classes": classes,
        "words": words,
        "version": result["version"],
        "names": [readable(name) for name in classes],
        "suspects": suspects,
        "carried": carried + [[image, words[DROPPED]] for image in dropped],
        "key": fingerprint(result["data_dir"], result["dataset"], result["version"], examples.labels.tolist()),
    }
    write_page(
        path,
        "audit.html",
        title=f"Label audit of {result['dataset']}",
        result=result,
        data=data,
        matrix=image_address(figures.noise_figure(matrix, classes)),
        pairs=_commonest_mistakes(matrix, data["names"]),
        is_pixelated=not examples.rule.is_photo,
    )


def _pictures(examples: Examples) -> list[str]:
    rule, kind = (ResizeRule(_PHOTO_SIDE, _PHOTO_SIDE), "jpeg") if examples.rule.is_photo else (None, "png")
    addresses = []
    for pixels in examples.pixels(rule):
        Image.fromarray(pixels).save(file := io.BytesIO(), kind)
        addresses.append(image_address(file.getvalue(), kind))
    return addresses


def _commonest_mistakes(matrix: np.ndarray, names: list[str]) -> list[tuple[str, str, float]]:
    mistakes = matrix * (1 - np.eye(len(matrix)))
    places = np.unravel_index(np.argsort(-mistakes, axis=None)[:_PAIRS_SHOWN], mistakes.shape)
    return [
        (names[true], names[given], mistakes[true, given]) for true, given in zip(*places, strict=True) if true != given
    ]
