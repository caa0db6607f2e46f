"""Thumbnails that stay on the device and are augmented there. The batches are those that the pipeline would give."""

from typing import NamedTuple

import numpy as np

from tfnoise.data.augmentation import Augmentation
from tfnoise.data.dataset import Examples
from tfnoise.data.pipeline import Batches
from tfnoise.runtime.backend import tf

_SHARE_OF_MEMORY = 0.2


class Draws(NamedTuple):
    """Batches without their pixels, as int64. The axes begin [steps, images], or [images] for one step."""

    crops: tf.Tensor  # the top, the left, and whether it is mirrored
    labels: tf.Tensor
    index: tf.Tensor  # the row in the dataset


def draws_for(batches: Batches, steps: range, length: int) -> Draws:
    """With zeros for further steps up to `length`, so that one compiled program serves any number."""
    table = np.zeros((length, batches.size, 5), np.int64)
    for rows, step in zip(table, steps, strict=False):
        examples, windows, mirrored = batches.draw(step)
        rows[:] = np.column_stack([windows[:, :2], mirrored, examples.labels, examples.row])
    return Draws(table[..., :3], table[..., 3], table[..., 4])


def can_stay(examples: Examples, augmentation: Augmentation, memory: int) -> bool:
    rule = examples.rule
    fits = len(examples) * rule.height * rule.width * 3 <= _SHARE_OF_MEMORY * memory
    return fits and not (rule.is_photo or augmentation.resized_crop)


class Resident:
    """All of a dataset's training images. Under a strategy's scope, each replica has a copy."""

    def __init__(self, examples: Examples, augmentation: Augmentation) -> None:
        self.pixels, self._reflects = tf.Variable(examples.pixels(), False), augmentation.padding == "reflect"

    def images(self, drawn: Draws) -> tf.Tensor:
        """[N, H, W, 3] uint8, for one step."""
        _, height, width, _ = self.pixels.shape
        top, left, mirrored = tf.unstack(tf.cast(drawn.crops, tf.int32)[..., None], axis=1)
        (rows, has_row), (columns, has_column) = _inside(top, height), _inside(left, width)
        columns = tf.where(mirrored > 0, width - 1 - columns, columns)
        places = tf.reshape(rows[:, :, None] * width + columns[:, None, :], [-1, height * width])
        whole = tf.reshape(tf.gather(self.pixels, drawn.index), [-1, height * width, 3])
        images = tf.reshape(tf.gather(whole, places, batch_dims=1), [-1, height, width, 3])
        if self._reflects:
            return images
        return images * tf.cast(has_row[:, :, None, None] & has_column[:, None, :, None], tf.uint8)


def _inside(first: tf.Tensor, side: int) -> tuple[tf.Tensor, tf.Tensor]:
    """[N, side] places from each `first` on, reflected at the edges; and whether each lay inside already."""
    places = first + tf.range(side)
    reflected = side - 1 - tf.abs(side - 1 - tf.abs(places))
    return reflected, reflected == places
