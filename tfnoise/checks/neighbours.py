"""Each row's most similar rows, by the cosine of their features. All checks share this one graph."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

NEIGHBOURS = 20
_MOST_EXACT = 70_000  # rows; the exact search grows with their square
_CELL, _CELLS_SEARCHED, _SAMPLE_PER_CELL, _ROUNDS = 512, 8, 32, 4
_SIMILARITIES_AT_ONCE = 4_000_000


class Neighbours(NamedTuple):
    """[N, k], the nearest first. A row is never its own neighbour."""

    rows: np.ndarray
    similarity: np.ndarray


def unit_length(features: np.ndarray) -> np.ndarray:
    features = np.asarray(features, np.float32)
    return features / np.sqrt(np.einsum("nd,nd->n", features, features)).clip(1e-12)[:, None]


def nearest(features: np.ndarray, count: int = NEIGHBOURS) -> Neighbours:
    """`features` have unit length. Past `_MOST_EXACT` rows the search is approximate, and its time nearly linear."""
    count = min(count, len(features) - 1)
    if len(features) <= _MOST_EXACT:
        rows, similarity = top_matches(features, features, count + 1)
    else:
        rows, similarity = _through_cells(features, count + 1)
    # Among identical rows, a row may not have found itself.
    order = np.lexsort((-similarity, rows == np.arange(len(rows))[:, None]))[:, :count]
    return Neighbours(np.take_along_axis(rows, order, 1), np.take_along_axis(similarity, order, 1))


def top_matches(queries: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the `count` rows of `keys` with the largest products, in no order, and those products."""
    size = max(256, _SIMILARITIES_AT_ONCE // len(keys))
    found = on_every_core(
        lambda start: _largest(queries[start : start + size] @ keys.T, count), range(0, len(queries), size)
    )
    rows, values = map(np.concatenate, zip(*found, strict=True))
    return rows, values


def _largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    columns = values.argmax(axis=1)[:, None] if count == 1 else np.argpartition(values, -count, axis=1)[:, -count:]
    return columns.astype(np.int32), np.take_along_axis(values, columns, 1)


def _through_cells(features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """An inverted file: k-means cuts the rows into cells, and each row searches the few cells nearest to it."""
    random = np.random.default_rng(0)
    cells = len(features) // _CELL
    sample = features[random.choice(len(features), cells * _SAMPLE_PER_CELL, replace=False)]
    centres = sample[:cells].copy()
    for _ in range(_ROUNDS):
        np.add.at(centres, top_matches(sample, centres, 1)[0][:, 0], sample)
        centres = unit_length(centres)
    searched, closeness = top_matches(features, centres, _CELLS_SEARCHED)
    homes = searched[np.arange(len(features)), closeness.argmax(axis=1)]
    members, visits = _by_cell(homes, cells), _by_cell(searched.ravel(), cells)
    rows = np.zeros((searched.size, count), np.int32)
    similarity = np.full((searched.size, count), -1, np.float32)

    def search(cell: int) -> None:
        keys = features[members[cell]]
        size = max(1, _SIMILARITIES_AT_ONCE // max(1, len(keys)))
        for start in range(0, len(visits[cell]) if len(keys) else 0, size):
            part, most = visits[cell][start : start + size], min(count, len(keys))
            columns, similarity[part, :most] = _largest(features[part // _CELLS_SEARCHED] @ keys.T, most)
            rows[part, :most] = members[cell][columns]

    on_every_core(search, range(cells))
    columns, best = _largest(similarity.reshape(len(features), -1), count)
    return np.take_along_axis(rows.reshape(len(features), -1), columns, 1), best


def _by_cell(cell_of: np.ndarray, cells: int) -> list[np.ndarray]:
    return np.split(np.argsort(cell_of, kind="stable"), np.bincount(cell_of, minlength=cells).cumsum()[:-1])


def on_every_core[T](function: Callable[[int], T], items: range) -> list[T]:
    """BLAS would share out only the products, and the sorting takes as long."""
    with threadpool_limits(1), ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(function, items))
