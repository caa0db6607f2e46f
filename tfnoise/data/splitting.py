"""The train and test split for sources without one."""

from collections import defaultdict

import numpy as np


def choose_test(
    draws: np.ndarray, areas: np.ndarray, groups: np.ndarray, labels: np.ndarray, before: np.ndarray, fraction: float
) -> np.ndarray:
    """A mask of the test images. Copies share a number in `groups`, and follow the draw of the largest.

    `before` is 0 or 1 for a picture that an earlier version trained or tested on, and else -1. Such a one stays there.
    """
    order = np.lexsort((draws, -areas, np.where(before < 0, 2, before), groups))
    leaders = order[np.unique(groups[order], return_index=True)[1]][groups]
    draws = draws[leaders]
    is_test = np.where(before[leaders] < 0, draws < fraction, before[leaders] == 1)
    for label in np.setdiff1d(labels, labels[~is_test]):  # every class needs a training image
        is_test[draws == draws[labels == label].max()] = False
    if fraction > 0 and not is_test.any():  # a tiny set may have drawn none
        for draw in np.unique(draws):
            if set(labels[draws != draw]) == set(labels):
                return draws == draw
    return is_test


def copies(ids: np.ndarray, groups: np.ndarray, differing_in: np.ndarray | None = None) -> list[list[str]]:
    """The ids in each group of several. With `differing_in`, only those groups in which it has several values."""
    members = defaultdict(list)
    for row in np.flatnonzero(np.bincount(groups)[groups] > 1):
        members[groups[row]].append(row)
    return sorted(ids[rows].tolist() for rows in members.values() if differing_in is None or np.ptp(differing_in[rows]))
