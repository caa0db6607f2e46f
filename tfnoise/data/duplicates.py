"""Finds the same picture in several files, whatever its size or format."""

from typing import NamedTuple

import numpy as np
from PIL import Image

_SIDE = 12
SIGNATURE_BYTES = _SIDE * _SIDE + 3
# Copies differ by resampling and compression alone: by a few grey levels, and by little against their contrast.
_LEVELS, _SHARE_OF_CONTRAST, _COLOUR_LEVELS = 0.75, 0.07, 4
_WORST_CELL = 3  # times as much; one small defect tells two views of a scene apart
_MOST_BLUR = 0.25  # of the second difference
_NEIGHBOURS, _REACH = 4, 10
_PAIRS_AT_ONCE = 20_000


class Pairs(NamedTuple):
    """Rows of two arrays of signatures that show the same picture, and by how many grey levels they differ."""

    left: np.ndarray
    right: np.ndarray
    distance: np.ndarray


def tiny(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> Image.Image:
    """A narrower gap would be quicker, but gives the last few pixels of a row the weight of many."""
    return image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box, reducing_gap=12)


def signature(image: Image.Image) -> bytes:
    """A tiny grey copy of an RGB image, and its mean colour."""
    small = tiny(image)
    return small.convert("L").tobytes() + small.reduce(_SIDE).tobytes()


def mirrored(signatures: np.ndarray) -> np.ndarray:
    return np.hstack([_grey(signatures)[:, :, ::-1].reshape(-1, _SIDE * _SIDE), signatures[:, -3:]])


def find_pairs(left: np.ndarray, right: np.ndarray) -> Pairs:
    """For each of `left`, its copies among the nearest few of `right`."""
    from scipy.spatial import KDTree  # imported here, as the workers that make signatures have no use for SciPy

    if not len(left) or not len(right):
        return Pairs(*np.zeros((3, 0), np.int64))
    _, neighbours = KDTree(_block_means(right)).query(
        _block_means(left), _NEIGHBOURS + 1, distance_upper_bound=_REACH, workers=-1
    )
    rows, place = np.nonzero(neighbours < len(right))
    others = neighbours[rows, place]
    is_close = np.abs(left[rows, -3:].astype(np.int16) - right[others, -3:]).max(axis=1, initial=0) <= _COLOUR_LEVELS
    if left is right:
        is_close &= rows != others
    rows, others = rows[is_close], others[is_close]
    distance = np.zeros(len(rows), np.float32)
    for start in range(0, len(rows), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        distance[part] = _distance(_grey(left[rows[part]]), _grey(right[others[part]]))
    is_copy = np.isfinite(distance)
    return Pairs(rows[is_copy], others[is_copy], distance[is_copy])


def group_copies(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A group number for each row, which copies of one picture share; and one that mirrored copies share too."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    whole_rows = np.ascontiguousarray(signatures).view(f"V{SIGNATURE_BYTES}").ravel()
    _, firsts, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    distinct = signatures[firsts]
    plain, turned = (np.stack(find_pairs(one, distinct)[:2]) for one in (distinct, mirrored(distinct)))

    def groups(links: np.ndarray) -> np.ndarray:
        graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(len(distinct),) * 2)
        return connected_components(graph, directed=False)[1][inverse]

    return groups(plain), groups(np.hstack([plain, turned]))


def _grey(signatures: np.ndarray) -> np.ndarray:
    return signatures[:, :-3].reshape(-1, _SIDE, _SIDE)


def _block_means(signatures: np.ndarray) -> np.ndarray:
    """Nine of them find the candidates: a tree is quick only in few dimensions."""
    thirds = np.repeat(np.eye(3, dtype=np.float32), _SIDE // 3, axis=0) * (3 / _SIDE)
    return signatures[:, :-3] @ np.kron(thirds, thirds)


def _distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Infinite for different pictures. A small copy is softer, so what blur explains is no difference."""
    one, other = one.astype(np.float32), other.astype(np.float32)
    allowed, cells = _LEVELS + _SHARE_OF_CONTRAST * one.std(axis=(1, 2)), (1, 2)
    difference = one - other
    difference -= difference.mean(axis=cells, keepdims=True)
    padded = np.pad((one + other) / 2, ((0, 0), (1, 1), (1, 1)), "edge")
    curvature = padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
    curvature -= 2 * (one + other)
    blur = (difference * curvature).sum(axis=cells) / (np.square(curvature).sum(axis=cells) + 1e-6)
    sharpened = difference - blur.clip(-_MOST_BLUR, _MOST_BLUR)[:, None, None] * curvature

    def is_small(values: np.ndarray, limit: np.ndarray) -> np.ndarray:
        return (values.std(axis=cells) <= limit) & (np.abs(values).max(axis=cells) <= _WORST_CELL * limit)

    return np.where(is_small(difference, allowed) | is_small(sharpened, allowed), difference.std(axis=cells), np.inf)
