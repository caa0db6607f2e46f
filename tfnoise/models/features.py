"""The features that a frozen backbone gives for a dataset's images."""

import functools

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.models.classifier import Classifier
from tfnoise.models.scoring import Scorer
from tfnoise.runtime.progress import bar
from tfnoise.storage.files import fingerprint
from tfnoise.storage.journal import Arrays, Journal

_BATCHES_PER_PART = 16  # that are saved together


class Features:
    """Each image passes through the backbone once. With a `journal`, that holds after a stop too."""

    def __init__(self, classifier: Classifier, journal: Journal | None = None) -> None:
        blueprint, self._width = classifier.blueprint, classifier.backbone.width
        self._scorer = Scorer(classifier.features, blueprint.rule, blueprint.seen, is_fixed=True)
        self._journal = journal or Journal()
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, examples: Examples) -> np.ndarray:
        new, size = (
            examples[np.array([image not in self._known for image in examples.ids], bool)],
            _BATCHES_PER_PART * self._scorer.batch_size,
        )
        if len(new):
            with bar("Computing features", len(new)) as progress:
                for part in (new[start : start + size] for start in range(0, len(new), size)):
                    name = f"features-{fingerprint(part.row.tolist())}"
                    found = self._journal.once(name, functools.partial(self._computed, part))
                    self._known |= zip(part.ids, found["features"], strict=True)
                    progress.update(len(part))
        return np.array([self._known[image] for image in examples.ids], np.float32).reshape(-1, self._width)

    def _computed(self, examples: Examples) -> Arrays:
        return {"features": np.concatenate(list(self._scorer.batches(examples)))}
