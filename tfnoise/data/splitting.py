"""The train and test split for sources without one, and what the copies in any source mean for it."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tfnoise.data.duplicates import SIGNATURE_BYTES, group_copies
from tfnoise.data.encoding import Encoded
from tfnoise.labels.draws import uniform_by_key


class Census:
    """What is kept in memory about each image that came from a file, as it streams by."""

    def __init__(self) -> None:
        self.seen: list[Encoded] = []
        self._signatures = bytearray()
        self._groups: np.ndarray | None = None

    def watch(self, examples: Iterable[Encoded]) -> Iterator[Encoded]:
        for example in examples:
            if example.signature:
                self._signatures += example.signature
                self.seen.append(example._replace(image=b"", signature=b""))
            yield example

    @property
    def groups(self) -> np.ndarray:
        if self._groups is None:
            rows = np.frombuffer(self._signatures, np.uint8).reshape(-1, SIGNATURE_BYTES)
            self._groups = group_copies(rows) if len(rows) else np.zeros(0, np.int64)
        return self._groups

    def copies(self, differing_in: str = "id") -> list[list[str]]:
        """The ids of each picture whose copies have more than one `id`, `label` or `split`."""
        copies: dict[int, list[Encoded]] = {}
        for row in np.flatnonzero(np.bincount(self.groups)[self.groups] > 1):
            copies.setdefault(self.groups[row], []).append(self.seen[row])
        return sorted(
            [example.id for example in group]
            for group in copies.values()
            if len({getattr(example, differing_in) for example in group}) > 1
        )


def with_splits(
    examples: Iterable[Encoded], census: Census, test_fraction: float, seed: int, scratch: Path
) -> Iterator[Encoded]:
    """`examples`, which `census` watches, each with its split. They wait on disk until all copies are known."""
    with (scratch / "unsplit").open("w+b") as spool:
        for example in examples:
            pickle.dump(example, spool)
        spool.seek(0)
        for is_test in _choose_test(census, test_fraction, seed):
            yield pickle.load(spool)._replace(split="test" if is_test else "train")


def _choose_test(census: Census, fraction: float, seed: int) -> np.ndarray:
    """Each picture draws its split from the bytes of its largest copy, so names and other files have no say."""
    groups, labels = census.groups, np.array([example.label for example in census.seen], np.int64)
    draws = uniform_by_key((example.content_hash for example in census.seen), seed, "split")
    largest_first = np.lexsort((draws, -np.array([example.original_pixels for example in census.seen]), groups))
    draws = draws[largest_first[np.unique(groups[largest_first], return_index=True)[1]]][groups]
    is_test = draws < fraction
    for label in np.setdiff1d(labels, labels[~is_test]):  # every class needs a training image
        is_test[draws == draws[labels == label].max()] = False
    if fraction > 0 and not is_test.any():  # a tiny set may have drawn none
        for draw in np.unique(draws):
            if set(labels[draws != draw]) == set(labels):
                return draws == draw
    return is_test
