"""95% intervals."""

from collections.abc import Sequence

import numpy as np

_Z = 1.959963984540054


def wilson(hits: float, count: float) -> tuple[float, float]:
    """For a share. Unlike the normal approximation, it holds at 0 and at 1."""
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * (hits * (count - hits) / count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(0.0, float(centre - reach)), min(1.0, float(centre + reach))


def t_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """For a mean, by Student's t. One value has none."""
    from scipy.special import stdtrit  # slow to import

    if len(values) < 2:
        return None
    reach = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5
    return float(np.mean(values) - reach), float(np.mean(values) + reach)
