"""Rows that share a number, such as a class or an image."""

import numpy as np


def places_in_group(groups: np.ndarray) -> np.ndarray:
    """For each row, how many of its group come before it."""
    order, places = np.argsort(groups, kind="stable"), np.empty_like(groups)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places
