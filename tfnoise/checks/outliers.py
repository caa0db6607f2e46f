"""Pictures that belong to no class: far from the centre of their own, and of any that their neighbours have.

Distance to the nearest pictures alone would miss strays that resemble each other, and doubt every small class. A
picture with a wrong label is near another class's centre, so it is no outlier.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tfnoise.checks.neighbours import Neighbours, unit_length
from tfnoise.checks.quality import class_medians

_NEIGHBOURS_ASKED = 5  # for their classes
_SHORTFALL = 0.35  # of the usual similarity to a centre
_SCATTERS = 3, 9  # the bounds on that, in median absolute deviations
_LEAST_SCATTER = 0.003
_FEWEST_ROWS = 10
_LIKE_MINDED = 0.9  # of the neighbours
_ROWS_AT_ONCE = 2048


class Outliers(NamedTuple):
    flagged: np.ndarray  # [N] bool
    score: np.ndarray  # [N]: 0 for a usual picture, and above 1 for an outlier


def find_outliers(features: np.ndarray, neighbours: Neighbours, labels: np.ndarray) -> Outliers:
    """`features` are [N, D], and need not have unit length. Time and memory are linear in N."""
    if len(labels) < _FEWEST_ROWS:
        return Outliers(np.zeros(len(labels), bool), np.zeros(len(labels), np.float32))
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    asked = np.column_stack([labels, labels[neighbours.rows[:, :_NEIGHBOURS_ASKED]]])
    sample = unit_length(features[:: 1 + len(labels) // _ROWS_AT_ONCE])
    unrelated = max(0.0, float((sample @ sample.T).min()))  # features after a ReLU are alike for any two pictures

    def shortfall(similarity: np.ndarray, usual: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        """How far `similarity` is below the `usual`, as a share of what is allowed."""
        least, most = (times * np.maximum(scatter, _LEAST_SCATTER) for times in _SCATTERS)
        return (usual - similarity.clip(unrelated)) / np.clip(_SHORTFALL * (usual - unrelated), least, most)

    is_large, score = sizes >= _FEWEST_ROWS, np.zeros(len(labels), np.float32)
    for _ in range(2):  # outliers draw the centres towards them, so the second round leaves them out
        similarity = _similarity_to_centres(features, asked, score <= 1)
        best = similarity.max(axis=1)
        overall, in_class = np.median(best), class_medians(best, labels)
        usual = np.where(sizes > 1, np.minimum(in_class, overall), overall)  # a varied class sets a lower standard
        deviations = np.abs(best - np.where(is_large, in_class, overall)[labels])
        scatter = np.maximum(np.median(deviations), class_medians(deviations, labels) * is_large)
        score = shortfall(similarity, usual[asked], scatter[asked]).min(axis=1) * (sizes > 1)[labels]

    # Many alike under one label are a variety of that class, however far from its centre.
    is_backed = (labels[neighbours.rows] == labels[:, None]).mean(axis=1) >= _LIKE_MINDED
    farthest = neighbours.similarity[:, -1]
    overall = np.median(farthest)
    loneliness = shortfall(farthest, overall, np.median(np.abs(farthest - overall)))
    score = np.where(is_backed, np.minimum(score, loneliness), score)
    return Outliers(score > 1, score.astype(np.float32))


def _similarity_to_centres(features: np.ndarray, asked: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[N, k] cosines with the `asked` classes' means over the rows that count. A row is left out of its own class's."""
    labels = asked[:, 0]
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(labels), _ROWS_AT_ONCE)]
    sums = np.zeros((labels.max() + 1, features.shape[1]), np.float32)
    for part in parts:
        present, classes = np.unique(labels[part], return_inverse=True)
        sums[present] += csr_array((counts[part], (classes, np.arange(len(classes))))) @ unit_length(features[part])
    squares, similarity = np.square(sums).sum(axis=1), np.empty(asked.shape, np.float32)
    for part in parts:
        products = np.einsum("nkd,nd->nk", sums[asked[part]], unit_length(features[part]))
        is_in = (asked[part] == labels[part, None]) & counts[part, None]
        others = squares[asked[part]] - is_in * (2 * products - 1)
        similarity[part] = (products - is_in) / np.sqrt(others.clip(1e-3))
    return similarity
