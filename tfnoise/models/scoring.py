"""Running any classifier over images."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.data.images import ResizeRule
from tfnoise.models.classifier import Classifier
from tfnoise.models.convolution import fixed_weights
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar

T = TypeVar("T")
_PIXELS_PER_BATCH = 128 * 32 * 32  # about what keeps a layer's maps in the CPU's cache
_LEAST_BATCH = 16


def batch_size_for(height: int, width: int) -> int:
    return max(_LEAST_BATCH, _PIXELS_PER_BATCH // (height * width))


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, none of them None. Each is made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as maker:
        ahead = maker.submit(next, items, None)
        while (ready := ahead.result()) is not None:
            ahead = maker.submit(next, items, None)
            yield ready


def pixel_batches(examples: Examples, rule: ResizeRule, size: int) -> Iterator[np.ndarray]:
    """Every example's pixels, once and in order."""
    return one_ahead(examples[start : start + size].pixels(rule) for start in range(0, len(examples), size))


class Scorer:
    """Runs a function of [N, H, W, 3] float32 in [0, 1], traced once, on uint8 pixels.

    `seen` is the size at which the function works, if that is not the rule's.
    """

    def __init__(
        self, function: Callable[[tf.Tensor], tf.Tensor], rule: ResizeRule, seen: tuple[int, int] | None = None
    ) -> None:
        self.rule = rule
        self.batch_size = batch_size_for(*(seen or (rule.height, rule.width)))
        signature = [tf.TensorSpec([None, rule.height, rule.width, 3], tf.uint8)]
        self._function = tf.function(
            lambda pixels: function(tf.cast(pixels, tf.float32) / 255), signature, autograph=False
        )

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._function(pixels).numpy()

    def batches(self, examples: Examples) -> Iterator[np.ndarray]:
        """The result for every example, once and in order."""
        return map(self, pixel_batches(examples, self.rule, self.batch_size))

    def scores(self, examples: Examples, doing: str = "Scoring") -> np.ndarray:
        found = []
        with bar(doing, len(examples)) as progress:
            for batch in self.batches(examples):
                found.append(batch)
                progress.update(len(batch))
        return np.concatenate(found)


class FixedScorer(Scorer):
    """Faster, for weights that will not change after its first call."""

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        with fixed_weights():
            return super().__call__(pixels)


class FeatureScorer(Scorer):
    """For a classifier whose backbone stays as it is: each image passes through it once. Call it with features."""

    def __init__(self, classifier: Classifier) -> None:
        blueprint, self._width = classifier.blueprint, classifier.backbone.width
        super().__init__(classifier.features, blueprint.rule, blueprint.seen)
        self._backbone = FixedScorer(classifier.features, blueprint.rule, blueprint.seen)
        self._function = tf.function(classifier.feature_scores, [tf.TensorSpec([None, self._width])], autograph=False)
        self._known: dict[str, np.ndarray] = {}

    def features(self, examples: Examples) -> np.ndarray:
        new = examples[np.array([image not in self._known for image in examples.ids], bool)]
        if len(new):
            self._known |= zip(new.ids, self._backbone.scores(new, "Computing features"), strict=True)
        return np.array([self._known[image] for image in examples.ids], np.float32).reshape(-1, self._width)

    def batches(self, examples: Examples) -> Iterator[np.ndarray]:
        features = self.features(examples)
        return (self(features[start : start + 256]) for start in range(0, len(features), 256))
