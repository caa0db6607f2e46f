"""95% intervals."""

from collections.abc import Sequence

import numpy as np

_Z, _ROUNDING = 1.959963984540054, 1e-9


def wilson(hits: float, count: float) -> tuple[float, float]:
    """For a share. Unlike the normal approximation, it holds at 0 and at 1."""
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * (hits * (count - hits) / count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(0.0, float(centre - reach)), min(1.0, float(centre + reach))


def t_interval(values: Sequence[float], looks: int = 1) -> tuple[float, float] | None:
    """For a mean, by Student's t. It holds at each of `looks` at a growing sample (Bonferroni).

    One value has none. Nor have equal values, whose spread is unknown, until they are enough for a sign test.
    """
    from scipy.special import stdtrit  # slow to import

    chance = 0.05 / looks
    if np.ptp(values) < _ROUNDING and 2 * 0.5 ** len(values) > chance:
        return None
    reach = stdtrit(len(values) - 1, 1 - chance / 2) * np.std(values, ddof=1) / len(values) ** 0.5
    return float(np.mean(values) - reach), float(np.mean(values) + reach)
