"""Finds the same picture in several files, whatever its size or format."""

import numpy as np
from PIL import Image

_SIDE = 12
SIGNATURE_BYTES = _SIDE * _SIDE + 3
# Copies differ by resampling and compression alone: by a few grey levels, and by little against their contrast.
_LEVELS, _SHARE_OF_CONTRAST, _COLOUR_LEVELS = 0.75, 0.07, 4
_WORST_CELL = 3  # times as much; one small defect tells two views of a scene apart
_NEIGHBOURS = 4


def signature(image: Image.Image) -> bytes:
    """A tiny grey copy of an RGB image, and its mean colour."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    return small.convert("L").tobytes() + small.reduce(_SIDE).tobytes()


def group_copies(signatures: np.ndarray) -> np.ndarray:
    """A group number for each row of signatures. Copies of one picture share a number."""
    from scipy.sparse import coo_array  # imported here, as the workers that make signatures have no use for SciPy
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    whole_rows = np.ascontiguousarray(signatures).view(f"V{SIGNATURE_BYTES}").ravel()
    _, firsts, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    grey, colour = signatures[firsts, :-3], signatures[firsts, -3:].astype(np.int16)
    # Nine block means find the candidates: a tree is quick only in few dimensions.
    blocks = grey.reshape(-1, 3, _SIDE // 3, 3, _SIDE // 3).mean(axis=(2, 4), dtype=np.float32).reshape(-1, 9)
    _, neighbours = KDTree(blocks).query(blocks, _NEIGHBOURS + 1, distance_upper_bound=10, workers=-1)
    left, place = np.nonzero((neighbours < len(grey)) & (neighbours != np.arange(len(grey))[:, None]))
    right = neighbours[left, place]
    same = np.abs(colour[left] - colour[right]).max(axis=1, initial=0) <= _COLOUR_LEVELS
    for start in range(0, len(left), 50_000):
        part = slice(start, start + 50_000)
        one, other = grey[left[part]].astype(np.float32), grey[right[part]].astype(np.float32)
        allowed, difference = _LEVELS + _SHARE_OF_CONTRAST * one.std(axis=1), one - other
        worst = np.abs(difference - difference.mean(axis=1, keepdims=True)).max(axis=1)
        same[part] &= (difference.std(axis=1) <= allowed) & (worst <= _WORST_CELL * allowed)
    links = coo_array((np.ones(same.sum(), bool), (left[same], right[same])), shape=(len(grey),) * 2)
    return connected_components(links, directed=False)[1][inverse]
