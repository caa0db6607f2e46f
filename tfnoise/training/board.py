"""What TensorBoard shows of a run."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.selection import Selection
from tfnoise.labels.noise import count_pairs
from tfnoise.models.classifier import Classifier
from tfnoise.models.heads import TensorHead
from tfnoise.models.scoring import Scorer
from tfnoise.reporting import figures
from tfnoise.reporting.events import Events

_TENSORS_SHOWN = 8
_MOST_CLASSES_DRAWN = 2000


class Board:
    def __init__(self, folder: Path, selection: Selection, classifier: Classifier) -> None:
        self._events = Events(folder)
        self._selection, self._classifier = selection, classifier
        self._outputs = Scorer(classifier.outputs, classifier.blueprint.rule, classifier.blueprint.seen)

    def start(self, flags: Mapping[str, Any], unshown: Collection[str], fingerprint: str) -> None:
        """HParams merges runs that share an id, and runs in different places can share a name."""
        shown = {name: value for name, value in flags.items() if value is not None and name not in unshown}
        self._events.settings(shown, f"{Path(flags['run_dir']).name} {fingerprint[:8]}")
        train, label_set, classes = self._selection.train, self._selection.label_set, self._selection.dataset.classes
        if label_set and len(classes) <= _MOST_CLASSES_DRAWN:
            order = [index for members in label_set.about["clusters"] for index in members]
            counts = count_pairs(train.clean, train.labels, len(classes))
            self._events.figure("noise_matrix", figures.noise_figure(counts, classes, order=order), 0)

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._events.scalar(name, value, step)

    def confusion(self, labels: np.ndarray, predicted: np.ndarray, step: int) -> None:
        classes = self._selection.dataset.classes
        if len(classes) <= _MOST_CLASSES_DRAWN:
            self._events.figure(
                "confusion_matrix",
                figures.confusion_figure(count_pairs(labels, predicted, len(classes)), classes),
                step,
            )

    def tensors(self, step: int) -> None:
        head, selection = self._classifier.head, self._selection
        if isinstance(head, TensorHead):
            examples = (selection.test if len(selection.test) else selection.train).sample(_TENSORS_SHOWN, 0)
            pixels, names = examples.pixels(), [selection.dataset.classes[label] for label in examples.labels]
            figure = figures.tensors_beside_targets(
                pixels, self._outputs(pixels), head.codebook.numpy()[examples.labels], names
            )
            self._events.figure("tensors_beside_targets", figure, step)
