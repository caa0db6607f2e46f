"""Label noise as a transition matrix: `matrix[i, j]` is the chance that true class `i` is given label `j`."""

from collections.abc import Sequence

import numpy as np

from tfnoise.labels.draws import uniform_by_key
from tfnoise.runtime.errors import UserError

MAX_CLASSES = 12_000  # the matrix is then about 1 GB
_CLASSES_PER_CLUSTER = 20
_TOLERANCE = 0.011  # for a matrix typed to two decimals


def cluster_matrix(clusters: Sequence[Sequence[int]], rate: float) -> np.ndarray:
    """Spreads `rate` evenly over the other classes of each cluster. One cluster of all classes is uniform noise."""
    matrix = np.zeros((sum(map(len, clusters)),) * 2)
    for members in clusters:
        matrix[np.ix_(members, members)] = rate / (len(members) - 1)
    np.fill_diagonal(matrix, 1 - rate)
    return matrix


def pair_matrix(distances: np.ndarray, rate: float) -> np.ndarray:
    """Sends `rate` to each class's nearest. A tie goes to the next class in order, so no class draws them all."""
    count = len(distances)
    matrix = np.eye(count) * (1 - rate)
    for index, row in enumerate(distances):
        others = (index + np.arange(1, count)) % count
        matrix[index, others[row[others].argmin()]] = rate
    return matrix


def default_cluster_count(distances: np.ndarray) -> int:
    """A flat taxonomy has its own groups, among which Ward's linkage could only choose at random."""
    if distances.max() == 2:
        groups = np.unique(distances <= 1, axis=0)
        if groups.sum() == len(distances) > len(groups):
            return len(groups)
    return max(2, round(len(distances) / _CLASSES_PER_CLUSTER))


def ward_clusters(distances: np.ndarray, count: int) -> list[list[int]]:
    """Cuts Ward's linkage to `count` clusters. A lone class then joins its nearest cluster, or it could never flip."""
    from scipy.cluster.hierarchy import cut_tree, linkage  # slow to import, and uniform noise does without
    from scipy.spatial.distance import squareform

    if count > len(distances):
        raise UserError(f"--clusters={count} is more than the {len(distances)} classes.")
    assigned = cut_tree(linkage(squareform(distances.astype(np.float64)), "ward"), count).ravel()
    clusters = [np.flatnonzero(assigned == number).tolist() for number in np.unique(assigned)]
    while lone := next((members for members in clusters if len(members) == 1), None):
        clusters.remove(lone)
        min(clusters, key=lambda members: distances[lone[0], members].mean()).extend(lone)
    return sorted(map(sorted, clusters))


def checked_matrix(matrix: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """`matrix` with rows that sum to exactly 1, or an error that names the first bad row."""
    if matrix.shape != (len(classes),) * 2:
        raise UserError(f"The matrix has shape {matrix.shape}, but the dataset has {len(classes)} classes.")
    for index, row in enumerate(matrix):
        problem = f"Row {index + 1} of the matrix (true class {classes[index]})"
        if not np.isfinite(row).all() or (row < 0).any():
            raise UserError(f"{problem} has a negative, NaN or infinite entry. Entries are chances from 0 to 1.")
        if abs(row.sum() - 1) > _TOLERANCE:
            is_transposed = np.allclose(matrix.sum(axis=0), 1, atol=_TOLERANCE)
            hint = "Its columns sum to 1, so it is transposed: rows must be true classes." if is_transposed else ""
            raise UserError(f"{problem} sums to {row.sum():.4g}, not 1. {hint}".strip())
    return matrix / matrix.sum(axis=1, keepdims=True)


def corrupt(ids: Sequence[str] | np.ndarray, labels: np.ndarray, matrix: np.ndarray, seed: int) -> np.ndarray:
    """New labels, each from the seed and its own id alone.

    Whether a label flips and where it goes are drawn apart, so the flips at one rate are among those at a higher.
    """
    flipped = np.flatnonzero(uniform_by_key(ids, seed, "flip") < 1 - matrix.diagonal()[labels])
    flipped = flipped[np.argsort(labels[flipped], kind="stable")]
    draws = uniform_by_key((ids[row] for row in flipped.tolist()), seed, "destination")
    noisy = labels.copy()
    for label, start, count in zip(*np.unique(labels[flipped], return_index=True, return_counts=True), strict=True):
        chances = np.cumsum(np.where(np.arange(len(matrix)) == label, 0, matrix[label]))
        part = slice(start, start + count)
        noisy[flipped[part]] = np.searchsorted(chances / chances[-1], draws[part], side="right")
    return noisy


def accuracy_cap(matrix: np.ndarray) -> tuple[int, float]:
    """How many classes no longer favour their true label, and the accuracy, on balanced classes, of a model that
    always answers with the commonest label."""
    is_top = np.isclose(matrix, matrix.max(axis=1, keepdims=True), rtol=1e-9, atol=0)
    chances = is_top.diagonal() / is_top.sum(axis=1)
    return int((chances < 1).sum()), float(chances.mean())


def count_pairs(rows: np.ndarray, columns: np.ndarray, classes: int) -> np.ndarray:
    """A confusion matrix of counts."""
    return np.bincount(rows * classes + columns, minlength=classes**2).reshape(classes, classes)
