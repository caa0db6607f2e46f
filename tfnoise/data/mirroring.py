"""Whether a mirror image keeps its class, judged from the training images.

A linear classifier is fitted twice: as it is, and unable to tell an image from its mirror image. Mirroring is unsafe if
the first takes two classes' mirror images for each other, and the second does clearly worse on those two.
"""

import io
import math
from contextlib import suppress

import numpy as np
from PIL import Image

from tfnoise.checks.ridge import fit_ridge
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.encoding import decode
from tfnoise.labels.noise import count_pairs
from tfnoise.runtime.errors import Damaged
from tfnoise.runtime.progress import say
from tfnoise.storage.files import locked, read_json, write_json

_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8
_LEAST_IMAGES, _IMAGES_PER_CLASS, _MOST_IMAGES = 2000, 40, 8000
_WEIGHTS = (1, 0.5, 0.7)  # of edges by place, edges anywhere, and pixels
_LEAST_SIGMAS = 3
_LEAST_EVIDENCE = 1.5  # the loss in standard deviations, times the share of images that change places
_STORED = "mirroring.json"


def flips(asked: bool | None, dataset: Dataset) -> bool:
    """What the user asked for, or else what the data allow."""
    if asked is None and (pair := mirror_pair(dataset)):
        say(f"Images are not mirrored, as that would confuse {pair[0]} with {pair[1]}. --flip overrides this.")
        return False
    return asked is None or asked


def mirror_pair(dataset: Dataset) -> list[str]:
    """Two classes that are each other's mirror images, if there are any."""
    with suppress(FileNotFoundError, Damaged):
        return read_json(dataset.path / _STORED)["pair"]
    count = min(_MOST_IMAGES, max(_LEAST_IMAGES, _IMAGES_PER_CLASS * len(dataset.classes)))
    sample = dataset.train.sample(count, 0)
    present, labels = np.unique(sample.labels, return_inverse=True)
    pair = [dataset.classes[present[label]] for label in _confused(_greys(sample), labels)] if present[1:].size else []
    with suppress(OSError), locked(dataset.path / _STORED):
        write_json(dataset.path / _STORED, {"pair": pair})
    return pair


def _greys(examples: Examples) -> np.ndarray:
    def grey(stored: bytes) -> np.ndarray:
        image = Image.open(io.BytesIO(stored)) if examples.rule.is_photo else decode(stored, examples.rule)
        image.draft("L", (_SIDE, _SIDE))
        return np.asarray(image.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), np.float32)

    return np.stack(list(map(grey, examples.stored())))


def _confused(greys: np.ndarray, labels: np.ndarray) -> list[int]:
    parts, turned_parts, count = _features(greys), _features(greys[:, :, ::-1]), labels.max() + 1
    scales = [weight / (np.sqrt(part.var(axis=0).sum()) + 1e-6) for part, weight in zip(parts, _WEIGHTS, strict=True)]
    plain, turned = (
        np.hstack([part * scale for part, scale in zip(one, scales, strict=True)]) for one in (parts, turned_parts)
    )
    kernel, _, scores = fit_ridge(plain, labels, count)
    is_right = scores.argmax(axis=1) == labels
    stays_right = fit_ridge((plain + turned) / 2, labels, count).left_out.argmax(axis=1) == labels
    taken_for = (scores + (turned - plain) @ kernel).argmax(axis=1)
    shares = count_pairs(labels[is_right], taken_for[is_right], count)
    shares = shares / shares.sum(axis=1, keepdims=True).clip(1) * (1 - np.eye(count))
    swapped = np.minimum(shares, shares.T)
    partners = swapped.argmax(axis=1)
    lost, gained = (
        np.bincount(labels, one & ~other, count) for one, other in ((is_right, stays_right), (stays_right, is_right))
    )
    lost, gained = lost + lost[partners], gained + gained[partners]
    sigmas = (lost - gained) / np.sqrt((lost + gained).clip(1))  # McNemar's test
    # Nothing is lost where nothing was learnt, though with a few images it can look so.
    own, said = np.bincount(labels, minlength=count), np.bincount(scores.argmax(axis=1), minlength=count)
    hits, by_chance = (one + one[partners] for one in (np.bincount(labels, is_right, count), own * said / len(labels)))
    is_learnt = hits - by_chance >= _LEAST_SIGMAS * np.sqrt(by_chance * (1 - by_chance / (own + own[partners])))
    evidence = swapped.max(axis=1) * sigmas * (sigmas >= _LEAST_SIGMAS) * is_learnt
    return sorted([evidence.argmax(), partners[evidence.argmax()]]) if evidence.max() >= _LEAST_EVIDENCE else []


def _features(greys: np.ndarray) -> list[np.ndarray]:
    """Histograms of the edges' directions, which bear shifts, and coarse pixels."""
    greys = (greys - greys.mean(axis=(1, 2), keepdims=True)) / (greys.std(axis=(1, 2), keepdims=True) + 8)
    down, across = np.gradient(greys, axis=(1, 2))
    floor = 0.7 * np.sqrt(down * down + across * across)

    def pooled(maps: np.ndarray, cells: int) -> np.ndarray:
        boxes = np.repeat(np.eye(cells, dtype=np.float32), _SIDE // cells, axis=0)
        return maps.reshape(len(maps), -1) @ np.kron(boxes, boxes)

    angles = (2 * math.pi * turn / _DIRECTIONS for turn in range(_DIRECTIONS))
    edges = np.stack(
        [pooled((across * math.cos(one) + down * math.sin(one) - floor).clip(0), _CELLS) for one in angles], -1
    )
    return [np.sqrt(edges).reshape(len(edges), -1), np.sqrt(edges.sum(axis=1)), pooled(greys, 2 * _CELLS)]
