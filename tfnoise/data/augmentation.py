"""Where each training image is cropped and whether it is mirrored, as plain arrays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tfnoise.data.dataset import Examples

_ATTEMPTS = 10


@dataclass(frozen=True)
class Augmentation:
    shift: int = 0  # the largest move, in pixels of a 32 px image
    padding: Literal["constant", "reflect"] = "constant"
    resized_crop: bool = False  # in place of a shift
    alternate_flips: bool = False  # each image is mirrored in every other epoch, rather than at random

    def windows(self, examples: Examples, random: np.random.Generator) -> np.ndarray:
        """[N, 4] of top, left, height and width in the stored images. Only a thumbnail's may overhang."""
        stored = np.column_stack([examples.height, examples.width])
        if self.resized_crop:
            size = _random_sizes(stored, random)
            return np.hstack([random.integers(0, stored - size + 1), size])
        size = np.broadcast_to([examples.rule.height, examples.rule.width], stored.shape)
        reach = self.reach(examples)
        corner = (stored - size) // 2 + random.integers(-reach, reach + 1, stored.shape)
        return np.hstack([np.clip(corner, 0, stored - size) if examples.rule.is_photo else corner, size])

    def reach(self, examples: Examples) -> int:
        return round(self.shift * min(examples.rule.height, examples.rule.width) / 32)


def _random_sizes(stored: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As torchvision's `RandomResizedCrop`: 8% to 100% of the area, at a ratio from 3/4 to 4/3."""
    shape = (len(stored), _ATTEMPTS)
    area = stored.prod(axis=1, keepdims=True) * random.uniform(0.08, 1, shape)
    ratio = np.exp(random.uniform(np.log(3 / 4), np.log(4 / 3), shape))
    tries = np.sqrt(np.stack([area / ratio, area * ratio], axis=-1)).round().astype(np.int64).clip(1)
    last_resort = np.minimum(stored, stored[:, ::-1] * 4 // 3)
    tries = np.concatenate([tries, last_resort[:, None]], axis=1)
    return tries[np.arange(len(stored)), (tries <= stored[:, None]).all(axis=-1).argmax(axis=1)]
