"""Running any classifier over images."""

import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.data.images import ResizeRule
from tfnoise.models.convolution import fixed_weights
from tfnoise.models.gpus import gpu_memory, on_cpu
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar

_PIXELS_PER_BATCH = 128 * 32 * 32  # about what keeps a layer's maps in the CPU's cache
_LEAST_BATCH = 16
_GPU_BYTES_PER_PIXEL = 20_000  # twice what the gradient of the deepest network holds
_SIZE_FACTOR = 4


def batch_size_for(height: int, width: int) -> int:
    if on_cpu():
        return max(_LEAST_BATCH, _PIXELS_PER_BATCH // (height * width))
    return max(_LEAST_BATCH, 2 ** int(math.log2(gpu_memory() / (_GPU_BYTES_PER_PIXEL * height * width))))


def padded(rows: np.ndarray, batch_size: int) -> np.ndarray:
    """On a GPU, with repeats after them up to one of a few sizes, as cuDNN tunes its kernels again for each size."""
    if on_cpu() or not 0 < len(rows) < batch_size:
        return rows
    size = batch_size
    while size // _SIZE_FACTOR >= max(len(rows), _LEAST_BATCH):
        size //= _SIZE_FACTOR
    return np.take(rows, range(size), axis=0, mode="wrap")


def one_ahead[T](items: Iterator[T]) -> Iterator[T]:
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
    that will not change after the first call. `xla` compiles it, for whole batches only, and pads a smaller one.
    """

    def __init__(
        self,
        function: Callable[[tf.Tensor], tf.Tensor],
        rule: ResizeRule,
        seen: tuple[int, int] | None = None,
        is_fixed: bool = False,
        xla: bool = False,
    ) -> None:
        self.rule, self._xla, self._weights = rule, xla, fixed_weights if is_fixed else nullcontext
        self.batch_size = batch_size_for(*(seen or (rule.height, rule.width)))
        shape = [None, rule.height, rule.width, 3]
        traced = functools.partial(tf.function, autograph=False, jit_compile=xla or None)
        self._traced = {
            "uint8": traced(
                lambda pixels: function(tf.cast(pixels, tf.float32) / 255), [tf.TensorSpec(shape, tf.uint8)]
            ),
            "float32": traced(lambda images: function(images), [tf.TensorSpec(shape)]),
        }

    def __call__(self, pixels: np.ndarray) -> Any:
        batch = padded(pixels, self.batch_size)
        if self._xla and len(batch) < self.batch_size:
            batch = batch.take(range(self.batch_size), axis=0, mode="wrap")
        with self._weights():
            found = self._traced[pixels.dtype.name](batch)
        return tf.nest.map_structure(lambda values: np.asarray(values)[: len(pixels)], found)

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
