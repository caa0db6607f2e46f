"""Coordinates in which a linear fit does the work of a kernel machine."""

import numpy as np

from tfnoise.checks.neighbours import unit_length

_MOST_ANCHORS, _MOST_MEASURED = 2048, 20_000
_WHITENING, _FLOOR = 0.25, 0.3  # the power of each axis's variance that is divided out; of the mean variance
_NARROWNESS, _JITTER = 0.5, 1e-4


class Embedding:
    """Nyström's map for a wide Gaussian kernel, on partly whitened features of unit length. It needs no labels."""

    def __init__(self, features: np.ndarray) -> None:
        from scipy.linalg import solve_triangular  # slow to import

        sample = features[np.random.default_rng(0).permutation(len(features))[:_MOST_MEASURED]].astype(np.float32)
        self._centre = sample.mean(axis=0)
        sample -= self._centre
        is_tall = len(sample) > sample.shape[1]
        powers, axes = np.linalg.eigh((sample.T @ sample if is_tall else sample @ sample.T).astype(np.float64))
        powers = powers.clip(1e-9 * powers[-1] + 1e-30)
        axes = axes if is_tall else sample.T @ axes / np.sqrt(powers)
        floor = _FLOOR * powers.sum() / sample.shape[1]
        self._whitening = (axes * (powers / floor + 1) ** -_WHITENING).astype(np.float32)
        self._anchors = unit_length(sample[:_MOST_ANCHORS] @ self._whitening)
        count = len(self._anchors)
        root = np.linalg.cholesky(self._kernel(self._anchors).astype(np.float64) + _JITTER * np.eye(count))
        self._mixing = solve_triangular(root, np.eye(count), lower=True).T.astype(np.float32)

    def __call__(self, features: np.ndarray, kernel: np.ndarray | None = None) -> np.ndarray:
        """The coordinates; or their product with a `kernel`, which is much less work."""
        unit = unit_length((features.astype(np.float32) - self._centre) @ self._whitening)
        return self._kernel(unit) @ (self._mixing if kernel is None else self._mixing @ kernel)

    def _kernel(self, unit: np.ndarray) -> np.ndarray:
        products = unit @ (_NARROWNESS * self._anchors.T)
        return np.exp(products - _NARROWNESS, out=products)
