"""The Fashion-MNIST subset inside the package. `scripts/make_embedded.py` makes it; assets/NOTICE.md credits it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfnoise.data.sources.entries import Entry, Source

NAME = "fashion-mnist-subset"
FILE = Path(__file__).parents[2] / "assets" / f"{NAME}.npz"


def read_embedded() -> Source:
    with np.load(FILE) as stored:
        arrays = dict(stored)

    def entries() -> Iterator[Entry]:
        for split, prefix in (("train", ""), ("test", "test/")):
            images = np.repeat(arrays[f"{split}_images"][..., None], 3, axis=-1)
            for index, label, pixels in zip(arrays[f"{split}_index"], arrays[f"{split}_labels"], images, strict=True):
                yield Entry(f"{prefix}{index}", int(label), split, pixels)

    return Source(arrays["classes"].tolist(), entries(), None, [])
