"""Blank, dark, washed-out and blurred pictures.

A picture is poor only if it is so both by a fixed limit and beside the others, as a whole dataset or class may be
dark or soft by nature.
"""

from typing import NamedTuple

import numpy as np


class _Kind(NamedTuple):
    name: str
    limit: float  # of its measure
    share: float  # of the dataset's usual measure
    usual: float  # the quantile that counts as usual


_KINDS = (
    _Kind("blank", 16, 0.1, 0.5),  # the range of its levels, from 0 to 255
    _Kind("dark", 64, 0.3, 0.5),  # how far its highlights are from black
    _Kind("bright", 64, 0.3, 0.5),  # how far its shadows are from white
    _Kind("blurred", 0.15, 0.3, 0.25),  # its sharpness, which varies far more among good pictures
)
_SMALLEST_CLASS = 5  # that can set its own standard
_REACH = 4  # pixels


class Quality(NamedTuple):
    kind: np.ndarray  # [N]: "", "blank", "dark", "bright" or "blurred"
    score: np.ndarray  # [N]: above 1 for a poor picture


def measure_quality(pixels: np.ndarray) -> np.ndarray:
    """[N, 4] from [N, H, W, 3] uint8, for `find_poor_quality`. Blur is judged at this size: 128 px suits photos."""
    grey = pixels @ np.array([0.299, 0.587, 0.114], np.float32)
    red, green, blue = np.moveaxis(pixels, 3, 0)
    value = np.maximum(np.maximum(red, green), blue).astype(np.float32)  # a pure blue is dark only in grey
    greys, values = (np.sort(one.reshape(len(pixels), -1)) for one in (grey, value))
    speck, tail = greys.shape[1] // 1000, greys.shape[1] // 100
    spread = np.maximum(*(one[:, -1 - speck] - one[:, speck] for one in (greys, values)))
    softer, sharper = np.sort([_sharpness(grey), _sharpness(grey.transpose(0, 2, 1))], axis=0)
    sharpness = softer * np.sqrt(softer / sharper.clip(1e-6))  # a shaken camera blurs one way only
    return np.column_stack([spread, values[:, -1 - tail], 255 - greys[:, tail], sharpness])


def find_poor_quality(measures: np.ndarray, labels: np.ndarray) -> Quality:
    """Each picture gets the first kind that fits it."""
    names, score = np.full(len(labels), "", "U7"), np.zeros(len(labels), np.float32)
    for kind, values in zip(_KINDS, measures.T, strict=True):
        rows = np.flatnonzero(names == "")
        values = values[rows]
        _, classes, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
        in_class = np.where(sizes >= _SMALLEST_CLASS, class_medians(values, classes), np.inf)
        usual = np.minimum(np.quantile(values, kind.usual), in_class[classes])
        badness = np.minimum(kind.limit, kind.share * usual) / values.clip(1e-3)
        names[rows[badness > 1]] = kind.name
        score[rows] = np.maximum(score[rows], badness)
    return Quality(names, score)


def class_medians(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[K], where every label below K occurs. Of two middle values it is the higher."""
    sizes = np.bincount(labels)
    return values[np.lexsort((values, labels))][sizes.cumsum() - (sizes + 1) // 2]


def _sharpness(grey: np.ndarray) -> np.ndarray:
    """Down the rows: 0 if levels change at an even pace over `_REACH` pixels, and 0.75 if in one step.

    Fourth powers let the strongest edges decide, so a sharp subject on a soft background is sharp.
    """
    changes = (np.square(grey[:, reach:] - grey[:, :-reach]) for reach in (1, _REACH))
    near, far = (np.einsum("nyx,nyx->n", one, one) / max(1, one.shape[1]) + 1e-6 for one in changes)
    return ((near / far) ** 0.25 - 1 / _REACH).clip(0)
