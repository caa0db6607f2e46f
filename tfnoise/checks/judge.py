"""A judge of labels from features: a kernel ridge regression, and a vote of the nearest images."""

import numpy as np

from tfnoise.checks.embedding import Embedding
from tfnoise.checks.groups import places_in_group
from tfnoise.checks.neighbours import Neighbours
from tfnoise.checks.ridge import Regression

_MOST_FITTED, _ROWS_AT_ONCE = 60_000, 8192
_NEIGHBOURS_SAY, _FALL_OFF = 0.2, 2  # a share of the score; nats from the nearest neighbour to the farthest
_FLOOR, _SHARPNESS = 0.14, 2.9


class FeatureJudge:
    """No row's score depends directly on its own label, on that of a copy, or on a test label."""

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        is_teacher: np.ndarray,
        neighbours: Neighbours,
        groups: np.ndarray,
    ) -> None:
        """Only the labels of `is_teacher` rows are learnt from. Copies share a number above 0 in `groups`."""
        from scipy.sparse import csr_array  # slow to import

        rows, self._features = np.arange(len(labels)), features
        # Of the copies with one label, the first is fitted, and the others share its scores.
        kinds = np.where(groups > 0, -groups * (labels.max() + 1) - labels, rows)
        _, firsts, inverse = np.unique(kinds, return_index=True, return_inverse=True)
        self._firsts = firsts[inverse]
        self._fitted = _fair_sample(np.flatnonzero(is_teacher & (self._firsts == rows)), labels)
        self._embedding = Embedding(features)
        self._regression = Regression(self._embedded(self._fitted if len(self._fitted) else rows))

        is_copy = (groups[neighbours.rows] == groups[:, None]) & (groups[:, None] > 0)
        weights = _vote_weights(neighbours, is_teacher[neighbours.rows] & ~is_copy)
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        self._votes = csr_array((weights.ravel(), neighbours.rows.ravel(), starts), shape=(len(rows),) * 2)

    def logits(self, targets: np.ndarray) -> np.ndarray:
        """[N, K], from each row's [N, K] chances of each class."""
        ridge, scores = self._regression.fit(targets[self._fitted]), np.empty_like(targets)
        others = np.setdiff1d(self._firsts, self._fitted)
        scores[self._fitted] = ridge.left_out
        scores[others] = self._embedded(others, ridge.kernel) + ridge.bias
        scores = scores[self._firsts]
        scores += _NEIGHBOURS_SAY * (self._votes @ targets - scores)
        # A label that people seldom choose has low scores on its own class too. Much of that is undone.
        sizes = targets[self._fitted].sum(axis=0).clip(1)
        scores *= np.sqrt(sizes.mean() / sizes)
        # Least squares gives rough chances. Their log would trust the smallest too much, so those count linearly.
        scores = np.logaddexp(0, scores / _FLOOR, out=scores)
        return _SHARPNESS * np.log(scores.clip(1e-6, out=scores), out=scores)

    def _embedded(self, rows: np.ndarray, kernel: np.ndarray | None = None) -> np.ndarray:
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        return np.concatenate([self._embedding(self._features[part], kernel) for part in parts])


def _vote_weights(neighbours: Neighbours, may_vote: np.ndarray) -> np.ndarray:
    """[N, k] that sum to 1, or to 0 where none may vote. They hold for features of any spread."""
    similarity = neighbours.similarity
    farthest = similarity[:, -1:]
    nearest = np.where(may_vote, similarity, farthest).max(axis=1, keepdims=True)
    weights = may_vote * np.exp(_FALL_OFF * np.minimum(1, (similarity - farthest) / (nearest - farthest + 1e-6)))
    return weights / weights.sum(axis=1, keepdims=True).clip(1e-6)


def _fair_sample(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """At most `_MOST_FITTED` of them. The largest classes give way first."""
    if len(rows) <= _MOST_FITTED:
        return rows
    rows = np.random.default_rng(0).permutation(rows)
    return np.sort(rows[np.argsort(places_in_group(labels[rows]), kind="stable")[:_MOST_FITTED]])
