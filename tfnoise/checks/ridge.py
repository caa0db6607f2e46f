"""Linear least squares in closed form, with each example's scores as if it had been left out."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import fit_scale

_PENALTIES = np.logspace(-2, 2.5, 10)  # relative to the features' total variance
_MOST_COMPARED = 4000  # rows on which the penalties are compared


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

    def fit(self, targets: np.ndarray) -> Ridge:
        """The penalty is the one with the least leave-one-out error."""
        count, targets = len(targets), targets.astype(self._basis.dtype)
        mean = targets.mean(axis=0)
        projected = self._basis.T @ (targets - mean)

        def errors(kept: np.ndarray, rows: slice) -> np.ndarray:
            basis = self._basis[rows]
            residuals = targets[rows] - mean - basis @ (kept[:, None] * projected)
            return residuals / np.maximum(1 - 1 / count - np.einsum("nr,nr,r->n", basis, basis, kept), 1e-6)[:, None]

        shares = (self._powers / (self._powers + float(one * self._powers.sum() / count)) for one in _PENALTIES)
        kept = min(shares, key=lambda one: np.square(errors(one, slice(None, None, 1 + count // _MOST_COMPARED))).sum())
        kernel = self._to_basis @ (kept[:, None] * projected)
        return Ridge(kernel, mean - self._centre @ kernel, targets - errors(kept, slice(None)))


def fit_ridge(features: np.ndarray, labels: np.ndarray, classes: int) -> Ridge:
    """Onto one-hot labels, with the scores scaled to be calibrated logits."""
    ridge = Regression(features.astype(np.float64)).fit(np.eye(classes)[labels])
    scale = fit_scale(ridge.left_out, labels, len(labels))
    return Ridge(*(scale * one for one in ridge))
