"""Running any classifier over images."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.data.images import ResizeRule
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
    """Runs a function of [N, H, W, 3] float32 in [0, 1], traced once, on such images or on uint8 pixels.

    `seen` is the size at which the function works, if that is not the rule's. `is_fixed` makes it faster, for weights
    that will not change after the first call.
    """

    def __init__(
        self,
        function: Callable[[tf.Tensor], tf.Tensor],
        rule: ResizeRule,
        seen: tuple[int, int] | None = None,
        is_fixed: bool = False,
    ) -> None:
        self.rule, self._weights = rule, fixed_weights if is_fixed else nullcontext
        self.batch_size = batch_size_for(*(seen or (rule.height, rule.width)))
        shape = [None, rule.height, rule.width, 3]
        self._traced = {
            "uint8": tf.function(
                lambda pixels: function(tf.cast(pixels, tf.float32) / 255),
                [tf.TensorSpec(shape, tf.uint8)],
                autograph=False,
            ),
            "float32": tf.function(lambda images: function(images), [tf.TensorSpec(shape)], autograph=False),
        }

    def __call__(self, pixels: np.ndarray) -> Any:
        with self._weights():
            return tf.nest.map_structure(np.asarray, self._traced[pixels.dtype.name](pixels))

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
