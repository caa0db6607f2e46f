"""Random numbers that belong to an example, so that order, sharding and the other examples cannot change them."""

import hashlib
from collections.abc import Iterable

import numpy as np


def uniform_by_key(keys: Iterable[str], seed: int, purpose: str) -> np.ndarray:
    """One number in [0, 1) for each key. Different purposes give independent numbers."""
    prefix = f"{purpose}\0{seed}\0".encode()
    digests = bytearray()
    for key in keys:
        digests += hashlib.blake2b(prefix + key.encode(), digest_size=8).digest()
    return (np.frombuffer(digests, "<u8") >> np.uint64(11)) / 2.0**53


def stratified_share(draws: np.ndarray, labels: np.ndarray, fraction: float, at_least: int = 1) -> np.ndarray:
    """A mask of the `fraction` of each class with the lowest draws; smaller fractions nest inside larger ones."""
    order = np.lexsort((draws, labels))
    counts = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rank < np.maximum(at_least, np.floor(counts * fraction + 0.5))[labels]
