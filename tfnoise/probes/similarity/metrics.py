"""Distances between two representations, from their covariances alone. Rows are samples and columns neurons."""

import functools

import numpy as np

from tfnoise.settings.choices import METRICS

_NO_VARIANCE = 1e-11  # of the largest: below it lies float32's rounding
_KEPT_VARIANCE = 0.99  # SVCCA's


class Moments:
    """A representation's mean and covariance, summed batch by batch in float64."""

    def __init__(self, first: np.ndarray) -> None:
        width = first.shape[-1]
        self._shift = first.reshape(-1, width).mean(axis=0, dtype=np.float64)  # so that large means cost no digits
        self.count, self._sum, self._products = 0, np.zeros(width), np.zeros((width, width))

    def add(self, batch: np.ndarray) -> np.ndarray:
        """Takes [images, ..., neurons], and returns it shifted, as `Overlap.add` wants it."""
        shifted = (batch - self._shift).reshape(len(batch), -1, len(self._shift))
        rows = shifted.reshape(-1, len(self._shift))
        self.count += len(rows)
        self._sum += np.ones(len(rows)) @ rows
        self._products += rows.T @ rows
        return shifted

    @property
    def offset(self) -> np.ndarray:
        return self._sum / max(1, self.count)

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        covariance = self._products / self.count - np.outer(self.offset, self.offset)
        is_live = covariance.diagonal() > 1e-14 * (self._shift + self.offset) ** 2
        return covariance * np.outer(is_live, is_live)

    @functools.cached_property
    def whitening(self) -> np.ndarray:
        """[neurons, rank], onto uncorrelated axes of unit variance. A neuron's own scale does not matter."""
        deviations = np.sqrt(self.covariance.diagonal())
        inverse = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
        variances, axes = np.linalg.eigh(self.covariance * np.outer(inverse, inverse))
        kept = variances > _NO_VARIANCE * variances[-1]
        return inverse[:, None] * axes[:, kept] / np.sqrt(variances[kept])

    @functools.cached_property
    def principal_whitening(self) -> np.ndarray:
        """The same onto the fewest principal axes that hold 99% of the variance."""
        variances, axes = np.linalg.eigh(self.covariance)
        kept = np.cumsum(variances) > (1 - _KEPT_VARIANCE) * variances.sum()
        return axes[:, kept] / np.sqrt(variances[kept])


class Overlap:
    """The covariance between two representations; and the same with each image paired to another, for chance."""

    def __init__(self, reference: Moments, other: Moments, wants_chance: bool) -> None:
        self._reference, self._other = reference, other
        self._products = np.zeros((1 + wants_chance, len(reference.offset), len(other.offset)))

    def add(self, reference: np.ndarray, other: np.ndarray) -> None:
        def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])

        self._products[0] += product(reference, other)
        if len(self._products) > 1:
            self._products[1] += product(reference[1:], other[:-1]) + product(reference[:1], other[-1:])

    def distances(self, metric: str) -> tuple[float | None, ...]:
        """The distance, and any chance level. They are undefined for a representation without any variance."""
        reference, other = self._reference, self._other
        if not (reference.covariance.any() and other.covariance.any()):
            return (None,) * len(self._products)
        covariances = self._products / reference.count - np.outer(reference.offset, other.offset)
        return tuple(float(np.clip(1 - METRICS[metric](reference, other, one), 0, 1)) for one in covariances)


def _canonical(overlap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values and left singular vectors. The Gram matrix's eigenvectors take a third of an SVD's time."""
    squares, axes = np.linalg.eigh(overlap @ overlap.T)
    pairs = min(overlap.shape)
    return np.sqrt(squares[-pairs:].clip(0)), axes[:, -pairs:]


def pwcca(reference: Moments, other: Moments, covariance: np.ndarray) -> float:
    """Morcos et al. 2018: Σ α_i ρ_i, where α_i ∝ Σ_j |h_i · z_j| over the reference's variates h and neurons z."""
    correlations, axes = _canonical(reference.whitening.T @ covariance @ other.whitening)
    weights = np.abs(reference.covariance @ (reference.whitening @ axes)).sum(axis=0)
    return weights @ correlations / weights.sum()


def svcca(reference: Moments, other: Moments, covariance: np.ndarray) -> float:
    """Raghu et al. 2017: the mean canonical correlation of the principal axes."""
    return _canonical(reference.principal_whitening.T @ covariance @ other.principal_whitening)[0].mean()


def cka(reference: Moments, other: Moments, covariance: np.ndarray) -> float:
    """Kornblith et al. 2019, with the linear kernel."""
    norms = [np.linalg.norm(matrix) for matrix in (covariance, reference.covariance, other.covariance)]
    return float(norms[0] ** 2 / (norms[1] * norms[2]))
