"""A linear classifier of features in closed form, with each example's scores as if it had been left out."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import fit_scale

_PENALTIES = np.logspace(-2, 2.5, 10)  # relative to the features' total variance


class Ridge(NamedTuple):
    """`features @ kernel + bias` gives calibrated logits."""

    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]
    left_out: np.ndarray  # [N, K] logits, each from a fit that saw neither that example nor its label


def fit_ridge(features: np.ndarray, labels: np.ndarray, classes: int) -> Ridge:
    """Least squares onto one-hot labels. The penalty is the one with the least leave-one-out error."""
    count, centre = len(features), features.mean(axis=0, dtype=np.float64)
    centred, targets = features - centre, np.eye(classes)[labels]
    prior = targets.mean(axis=0)
    is_tall = count > features.shape[1]
    powers, axes = np.linalg.eigh(centred.T @ centred if is_tall else centred @ centred.T)
    is_live = powers > 1e-10 * powers[-1]
    powers, axes = powers[is_live], axes[:, is_live]
    basis = centred @ (axes / np.sqrt(powers)) if is_tall else axes  # [N, rank], orthonormal
    projected, squares = basis.T @ (targets - prior), basis**2

    def left_out(penalty: float) -> np.ndarray:
        kept = powers / (powers + penalty)
        residuals = targets - prior - basis @ (kept[:, None] * projected)
        return targets - residuals / np.maximum(1 - 1 / count - squares @ kept, 1e-9)[:, None]

    penalty = min(_PENALTIES * (powers.sum() / count), key=lambda one: np.square(left_out(one) - targets).sum())
    scores = left_out(penalty)
    scale = fit_scale(scores, labels, count)
    kernel = centred.T @ (basis @ (projected / (powers + penalty)[:, None]))
    return Ridge(scale * kernel, scale * (prior - centre @ kernel), scale * scores)
