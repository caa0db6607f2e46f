"""Training batches. Each is a pure function of the seed and the step, which makes resuming and sharding exact."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import joblib
import numpy as np

from tfnoise.data.augmentation import Augmentation
from tfnoise.data.dataset import Examples
from tfnoise.runtime.backend import tf

_ORDER, _CROPS, _FLIPS = range(3)  # independent streams of one seed


@dataclass(frozen=True)
class Batches:
    """Epochs follow one another without a seam, so every batch is full and each image comes once an epoch."""

    examples: Examples
    size: int
    augmentation: Augmentation
    flip: bool
    seed: int

    def order(self, epoch: int) -> np.ndarray:
        return _permutation(len(self.examples), self.seed, _ORDER, epoch)

    def draw(self, step: int) -> tuple[Examples, np.ndarray, np.ndarray]:
        """A step's examples, with their crop windows and whether each is mirrored."""
        count = len(self.examples)
        epochs, places = np.divmod(np.arange(step * self.size, (step + 1) * self.size), count)
        rows = np.concatenate([self.order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)])
        examples = self.examples[rows]
        random = np.random.default_rng([self.seed, _CROPS, step])
        if self.augmentation.alternate_flips:
            mirrored = (_permutation(count, self.seed, _FLIPS, 0)[rows] + epochs) % 2 == 1
        else:
            mirrored = random.random(self.size) < 0.5
        return examples, self.augmentation.windows(examples, random), mirrored & self.flip

    def dataset(self, steps: range, parts: int = 1, mine: Sequence[int] = (0,)) -> tf.data.Dataset:
        """(uint8 images, int64 labels, rows in the dataset). Each batch is cut into `parts`, and `mine` are read."""
        size, rule = self.size // parts, self.examples.rule
        shares = functools.partial(self._shares, steps, size, mine)
        labels = tf.TensorSpec([size], tf.int64)
        if rule.is_photo or self.augmentation.resized_crop:
            columns = (
                tf.TensorSpec([size], tf.string),
                tf.TensorSpec([size, 4], tf.int32),
                tf.TensorSpec([size], tf.bool),
            )
            stored = tf.data.Dataset.from_generator(
                lambda: ((np.array(part.stored(), object), *rest, part.labels, part.row) for part, *rest in shares()),
                output_signature=(*columns, labels, labels),
            )
            cropped = stored.prefetch(1).unbatch().map(self._cropped, joblib.cpu_count())
            batches = cropped.batch(size, drop_remainder=True)
        else:
            batches = tf.data.Dataset.from_generator(
                lambda: ((self._shifted(part, *rest), part.labels, part.row) for part, *rest in shares()),
                output_signature=(tf.TensorSpec([size, rule.height, rule.width, 3], tf.uint8), labels, labels),
            )
        return _untuned(batches.prefetch(2 * len(mine)))

    def _shares(
        self, steps: range, size: int, mine: Sequence[int]
    ) -> Iterator[tuple[Examples, np.ndarray, np.ndarray]]:
        for step in steps:
            drawn = self.draw(step)
            for part in mine:
                share = slice(part * size, (part + 1) * size)
                yield drawn[0][share], drawn[1][share], drawn[2][share]

    def _shifted(self, examples: Examples, windows: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
        """Thumbnails, a batch at a time."""
        reach, rule = self.augmentation.reach(examples), examples.rule
        pixels = examples.pixels().view("V3")[..., 0].copy()  # whole pixels move three times as fast as their bytes
        pixels[mirrored] = pixels[mirrored, :, ::-1]
        margins = (0, 0), (reach, reach), (reach, reach)
        padded = (
            np.pad(pixels, margins, "reflect") if self.augmentation.padding == "reflect" else _zero_pad(pixels, reach)
        )
        views = np.lib.stride_tricks.sliding_window_view(padded, (rule.height, rule.width), axis=(1, 2))
        crops = views[np.arange(len(pixels)), windows[:, 0] + reach, windows[:, 1] + reach]
        return np.ascontiguousarray(crops)[..., None].view(np.uint8)

    def _cropped(
        self, stored: tf.Tensor, window: tf.Tensor, mirrored: tf.Tensor, label: tf.Tensor, row: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One image. Of a photo, only the window is ever decoded."""
        rule = self.examples.rule
        if rule.is_photo:
            image = tf.io.decode_and_crop_jpeg(stored, window, channels=3, dct_method="INTEGER_ACCURATE")
        else:
            whole = tf.reshape(tf.io.decode_raw(stored, tf.uint8), [rule.height, rule.width, 3])
            image = tf.slice(whole, [window[0], window[1], 0], [window[2], window[3], 3])
        image = tf.cond(mirrored, lambda: tf.reverse(image, [1]), lambda: image)
        if self.augmentation.resized_crop:
            image = tf.cast(image, tf.float32)  # the resize is vectorised only for float input
            image = tf.cast(tf.image.resize(image, [rule.height, rule.width]) + 0.5, tf.uint8)
        return tf.ensure_shape(image, [rule.height, rule.width, 3]), label, row


@dataclass(frozen=True)
class FeatureBatches(Batches):
    """The same draws, with a frozen backbone's float32 features in place of the images."""

    features: Callable[[Examples], np.ndarray]
    width: int

    def dataset(self, steps: range, parts: int = 1, mine: Sequence[int] = (0,)) -> tf.data.Dataset:
        size = self.size // parts
        batches = tf.data.Dataset.from_generator(
            lambda: ((self.features(part), part.labels, part.row) for part, *_ in self._shares(steps, size, mine)),
            output_signature=(tf.TensorSpec([size, self.width]), *[tf.TensorSpec([size], tf.int64)] * 2),
        )
        return _untuned(batches.prefetch(2 * len(mine)))


def _untuned(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Dropping an iterator can wait for the autotuner's thread, which sleeps for up to a minute at a time."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)


def _zero_pad(pixels: np.ndarray, reach: int) -> np.ndarray:
    count, height, width = pixels.shape
    padded = np.zeros((count, height + 2 * reach, width + 2 * reach), pixels.dtype)
    padded[:, reach : reach + height, reach : reach + width] = pixels
    return padded


@functools.lru_cache(maxsize=4)
def _permutation(count: int, seed: int, stream: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, epoch]).permutation(count)
