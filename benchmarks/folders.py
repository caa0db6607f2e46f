"""Folders of images, as a user would have them, from CIFAR-100 classes that ImageNet lacks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tfnoise.data.dataset import Dataset, Examples

CLASSES = ("maple_tree", "cloud", "baby", "sunflower", "tulip", "forest", "woman", "skyscraper", "road", "palm_tree")


def write_folder(
    root: Path, dataset: Dataset, examples: Examples, counts: Sequence[int], seed: int, wrong_share: float = 0.0
) -> set[str]:
    """That many images of each class. Returns the ids of those that were put in another class's folder."""
    random, wrong = np.random.default_rng(seed), set()
    for index, (name, count) in enumerate(zip(CLASSES, counts, strict=True)):
        chosen = examples[examples.labels == dataset.classes.index(name)].sample(count, seed)
        for number, pixels in enumerate(chosen.pixels()):
            is_wrong = random.random() < wrong_share
            given = CLASSES[(index + random.integers(1, len(CLASSES))) % len(CLASSES)] if is_wrong else name
            image = f"{given}/{index}-{number}.png"
            (root / given).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / image)
            wrong |= {image} if is_wrong else set()
    return wrong
