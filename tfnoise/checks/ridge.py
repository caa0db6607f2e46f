"""Linear least squares in closed form, with each example's scores as if it had been left out."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import fit_scale

_PENALTIES = np.logspace(-2, 2.5, 10)  # relative to the features' total variance
_MOST_COMPARED = 4000  # rows on which the penalties are compared
_ROWS_AT_ONCE = 8192


class Ridge(NamedTuple):
    """`features @ kernel + bias` gives scores."""

    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]
    left_out: np.ndarray  # [N, K] scores, each from a fit that saw neither that example nor its target


class Regression:
    """Decomposes the features once, after which a fit to any targets is a few products. It keeps their precision."""

    def __init__(self, features: np.ndarray) -> None:
        self._centre = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
        centred, is_tall = features - self._centre, len(features) > features.shape[1]
        powers, axes = np.linalg.eigh((centred.T @ centred if is_tall else centred @ centred.T).astype(np.float64))
        is_live = powers > 10 * np.finfo(features.dtype).eps * powers[-1]
        self._powers, axes = powers[is_live].astype(features.dtype), axes[:, is_live].astype(features.dtype)
        # The basis is [N, rank] and orthonormal, and the features times `_to_basis` give it.
        self._to_basis = axes / np.sqrt(self._powers) if is_tall else centred.T @ axes / self._powers
        self._basis = centred @ self._to_basis if is_tall else axes
        # For each penalty: the share of each axis that it keeps, and how much of its own target a row then misses.
        count = len(features)
        penalties = (_PENALTIES * self._powers.sum() / count).astype(features.dtype)
        self._shares = self._powers / (self._powers + penalties[:, None])
        parts = np.array_split(self._basis, 1 + count // _ROWS_AT_ONCE)
        self._slack = (1 - 1 / count - np.hstack([self._shares @ np.square(part).T for part in parts])).clip(1e-6)

    def fit(self, targets: np.ndarray) -> Ridge:
        """The penalty is the one with the least leave-one-out error."""
        targets, some = targets.astype(self._basis.dtype), slice(None, None, 1 + len(targets) // _MOST_COMPARED)
        mean = targets.mean(axis=0)
        projected = self._basis.T @ (targets - mean)

        def errors(penalty: int, rows: slice) -> np.ndarray:
            fitted = self._basis[rows] @ (self._shares[penalty, :, None] * projected)
            return (targets[rows] - mean - fitted) / self._slack[penalty, rows, None]

        best = min(range(len(_PENALTIES)), key=lambda one: np.square(errors(one, some)).sum())
        kernel = self._to_basis @ (self._shares[best, :, None] * projected)
        return Ridge(kernel, mean - self._centre @ kernel, targets - errors(best, slice(None)))


def fit_ridge(features: np.ndarray, labels: np.ndarray, classes: int) -> Ridge:
    """Onto one-hot labels, with the scores scaled to be calibrated logits."""
    ridge = Regression(features.astype(np.float64)).fit(np.eye(classes)[labels])
    scale = fit_scale(ridge.left_out, labels, len(labels))
    return Ridge(*(scale * one for one in ridge))
