"""The audit's checks of the pictures themselves: near copies, outliers and poor quality. They need no TensorFlow."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tfnoise.checks.copies import find_copies
from tfnoise.checks.neighbours import Neighbours, on_every_core
from tfnoise.checks.outliers import find_outliers
from tfnoise.checks.quality import find_poor_quality, measure_quality
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.selection import first_copies

_PHOTO_SIDE, _THUMBNAIL_SIDE = 128, 64  # at which quality is measured, and copies are compared
_PIXELS_AT_ONCE = 2**18
_LEAST_CONTRAST = 3  # grey levels
_STRANGER_THAN_SPOILT = 2  # an outlier score that poor quality alone seldom gives


@dataclass(frozen=True)
class PictureFindings:
    """The arrays are [N]."""

    outlier: np.ndarray  # bool: it belongs to no class
    outlier_score: np.ndarray  # higher for a stranger picture
    poor_quality: np.ndarray  # "", "blank", "dark", "bright" or "blurred"
    copy_group: np.ndarray  # 0, or a number that near copies share; groups across splits or labels come first
    copy_score: np.ndarray  # of its best match, up to 1


def check_pictures(
    dataset: Dataset, examples: Examples, training: int, features: np.ndarray | None, neighbours: Neighbours | None
) -> PictureFindings:
    """The first `training` examples are training images. Without `features`, no picture is an outlier."""
    count = len(examples)
    thumbnails, measures = _read(examples)
    quality = find_poor_quality(measures, examples.labels).kind
    # A spoilt picture with next to nothing left in it would match any other.
    is_empty = quality != ""
    is_empty[is_empty] = (quality[is_empty] == "blank") | (thumbnails[is_empty].std(axis=(1, 2)) < _LEAST_CONTRAST)
    copies = find_copies(
        thumbnails,
        neighbours,
        known=first_copies(dataset, examples),
        ignored=is_empty,
        sides=np.stack([np.arange(count) < training, examples.labels]),
    )
    is_outlier, strangeness = np.zeros(count, bool), np.zeros(count, np.float32)
    if features is not None and neighbours is not None:
        is_outlier, strangeness = find_outliers(features, neighbours, examples.labels)
    is_outlier &= (quality == "") | (~is_empty & (strangeness > _STRANGER_THAN_SPOILT))
    return PictureFindings(is_outlier, strangeness, quality, copies.group, copies.score)


def _read(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's square, grey thumbnail and its measures of quality, from one decoding."""
    rule = examples.rule
    side = min(_THUMBNAIL_SIDE, rule.height, rule.width)
    size = max(1, _PIXELS_AT_ONCE // (_PHOTO_SIDE**2 if rule.is_photo else rule.height * rule.width))
    thumbnails = np.empty((len(examples), side, side), np.uint8)

    def read(start: int) -> np.ndarray:
        part = examples[start : start + size]
        pixels = np.stack([_small_photo(one) for one in part.stored()]) if rule.is_photo else part.pixels()
        for row, one in enumerate(pixels, start):
            grey = Image.fromarray(one).convert("L")
            thumbnails[row] = np.asarray(grey.resize((side, side), Image.Resampling.HAMMING))
        return measure_quality(pixels)

    return thumbnails, np.concatenate(on_every_core(read, range(0, len(examples), size)))


def _small_photo(stored: bytes) -> np.ndarray:
    """The whole photo, squeezed into a square."""
    image, size = Image.open(io.BytesIO(stored)), (_PHOTO_SIDE, _PHOTO_SIDE)
    _, box = image.draft("RGB", size) or (None, None)
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC, box))
