"""Where a model errs on a dataset: each class's precision and recall, the confusion matrix, and a page of pictures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.checks.confidence import balanced_accuracy
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.labels.hierarchies import readable
from tfnoise.labels.noise import count_pairs
from tfnoise.probes.audit.previews import Previews
from tfnoise.reporting import figures
from tfnoise.reporting.pages import image_address, write_page
from tfnoise.storage.outputs import require_free
from tfnoise.storage.tables import write_table

OUTPUTS = PAGE, TABLE = "mistakes.html", "mistakes.csv"
MOST_CLASSES = 1000  # in a confusion matrix
_MOST_IN_A_TABLE = 30  # classes; the matrix of more is drawn
_MOST_PAIRS, _MOST_PICTURES, _PICTURE_SIDE = 50, 600, 160


@dataclass(frozen=True)
class Answers:
    """What a model said of each example."""

    examples: Examples
    names: list[str]  # the dataset's `class_count` classes, and then those that only the model has
    class_count: int
    predicted: np.ndarray  # [N], into `names`
    confidence: np.ndarray

    @classmethod
    def of(
        cls,
        examples: Examples,
        classes: Sequence[str],
        models: Sequence[str],
        outputs: np.ndarray,
        chosen: np.ndarray,
        confidence: np.ndarray,
    ) -> Answers:
        """`outputs` has the model's output for each of the `classes`, and `chosen` its choice for each example."""
        places = len(classes) + np.arange(len(models))
        places[outputs] = np.arange(len(classes))
        is_right = chosen == outputs[examples.labels]  # two spellings of a class may share an output
        return cls(
            examples, [*classes, *models], len(classes), np.where(is_right, examples.labels, places[chosen]), confidence
        )

    def by_class(self) -> dict[str, Any]:
        """A share of nothing is None. A row of the matrix is a true class, and a column a predicted one."""
        labels, count = self.examples.labels, self.class_count
        is_known = self.predicted < count
        counts = (
            np.bincount(some, minlength=count).tolist()
            for some in (labels[labels == self.predicted], self.predicted[is_known], labels)
        )
        rows: list[dict[str, Any]] = [
            {"class": name, "precision": _share(right, chosen), "recall": _share(right, images), "images": images}
            for name, right, chosen, images in zip(self.names[:count], *counts, strict=True)
        ]
        matrix = count_pairs(labels[is_known], self.predicted[is_known], count) if count <= MOST_CLASSES else None
        return {
            "balanced_accuracy": balanced_accuracy(labels, self.predicted),
            "per_class": rows,
            "confusion_matrix": None if matrix is None else matrix.tolist(),
        }


def write_mistakes(folder: Path, dataset: Dataset, answers: Answers, result: dict[str, Any]) -> Path:
    """A table of all, the surest first, and the page, whose path is returned."""
    require_free(folder / name for name in OUTPUTS)
    examples, names = answers.examples, answers.names
    wrong = np.flatnonzero(answers.predicted != examples.labels)
    wrong = wrong[np.argsort(-answers.confidence[wrong], kind="stable")]
    pairs = list(zip(examples.labels[wrong].tolist(), answers.predicted[wrong].tolist(), strict=True))
    write_table(
        folder / TABLE,
        ("id", "given", "predicted", "confidence"),
        (
            (examples.ids[row], names[given], names[predicted], round(float(answers.confidence[row]), 6))
            for row, (given, predicted) in zip(wrong, pairs, strict=True)
        ),
    )
    commonest = dict(Counter(pairs).most_common(_MOST_PAIRS))
    groups: dict[tuple[int, int], list[tuple[str, float, str]]] = {pair: [] for pair in commonest}
    previews = Previews(dataset)
    for place, pair in zip(wrong.tolist(), pairs, strict=True):
        if pair in groups and len(groups[pair]) < _MOST_PICTURES // len(groups):
            picture = image_address(*previews.small(examples.row[place], _PICTURE_SIDE))
            groups[pair].append((examples.ids[place], answers.confidence[place], picture))
    matrix, is_drawn = result["confusion_matrix"], _MOST_IN_A_TABLE < answers.class_count <= MOST_CLASSES
    write_page(
        folder / PAGE,
        "mistakes.html",
        title=f"Mistakes on {result['dataset']}",
        result=result,
        names=[readable(name) for name in names],
        wrong=len(wrong),
        counts=commonest,
        groups=groups,
        figure=is_drawn and image_address(figures.confusion_figure(np.array(matrix), names[: len(matrix)])),
        has_strangers=bool((answers.predicted >= answers.class_count).any()),
        is_pixelated=not examples.rule.is_photo,
    )
    return folder / PAGE


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
