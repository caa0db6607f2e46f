"""Pictures: what images show, whatever their files are called."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfnoise.data.duplicates import SIGNATURE_BYTES, find_pairs, mirrored


@dataclass(frozen=True)
class Pictures:
    hashes: np.ndarray  # [N, 2] uint64: of the original file, and of the image as it is stored
    signatures: np.ndarray  # [N, SIGNATURE_BYTES] uint8, by which a copy is known after it is saved again

    @classmethod
    def unknown(cls, count: int = 0) -> Pictures:
        """They match nothing."""
        return cls(np.zeros((count, 2), np.uint64), np.zeros((count, SIGNATURE_BYTES), np.uint8))

    @classmethod
    def of(cls, hashes: Sequence[Sequence[int]], signatures: Iterable[bytes]) -> Pictures:
        rows = np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)
        return cls(np.array(hashes, np.uint64).reshape(-1, 2), rows)

    def __len__(self) -> int:
        return len(self.hashes)

    def __getitem__(self, rows: np.ndarray | slice) -> Pictures:
        return Pictures(self.hashes[rows], self.signatures[rows])

    def __add__(self, other: Pictures) -> Pictures:
        return Pictures(np.vstack([self.hashes, other.hashes]), np.vstack([self.signatures, other.signatures]))

    def among(self, others: Pictures) -> np.ndarray:
        """A mask of those that have a copy in `others`, perhaps a mirrored one."""
        found = np.isin(self.hashes, others.hashes).sum(axis=1) > 0
        for signatures in (self.signatures, mirrored(self.signatures)):
            found[find_pairs(signatures, others.signatures).left] = True
        return found


class Files(NamedTuple):
    """Pictures, with the id and the class name that each has at some time."""

    ids: np.ndarray
    labels: np.ndarray
    pictures: Pictures


def follow(old: Files, new: Files) -> np.ndarray:
    """For each of the new files, the row of the old one that it was, or is a copy of; or else -1.

    A file that is still there comes first, then one that was moved, then a copy, then one that was saved again.
    """
    if not len(old.ids):
        return np.full(len(new.ids), -1)
    places = {image: row for row, image in enumerate(old.ids)}
    found = np.fromiter((places.get(image, -1) for image in new.ids), np.int64, len(new.ids))
    found[(old.pictures.hashes[found] != new.pictures.hashes).all(axis=1)] = -1
    taken = set(found.tolist())

    def unlikeness(row: int, candidate: int) -> tuple[bool, ...]:
        one, other = new.ids[row], old.ids[candidate]
        is_namesake = posixpath.splitext(one)[0] == posixpath.splitext(other)[0]
        same_name = posixpath.basename(one) == posixpath.basename(other)
        return (
            one != other,
            candidate in taken,
            not is_namesake,
            new.labels[row] != old.labels[candidate],
            not same_name,
        )

    left = np.flatnonzero(found < 0)
    by_hash = defaultdict(list)
    for candidate, column in np.argwhere(np.isin(old.pictures.hashes, new.pictures.hashes[left])).tolist():
        by_hash[old.pictures.hashes[candidate, column]].append(candidate)
    for row in left.tolist():
        if candidates := by_hash.get(new.pictures.hashes[row, 0]) or by_hash.get(new.pictures.hashes[row, 1]):
            found[row] = min(candidates, key=functools.partial(unlikeness, row))
            taken.add(found[row])

    left = np.flatnonzero(found < 0)
    gone = np.setdiff1d(np.flatnonzero(old.pictures.hashes.any(axis=1)), found)
    if len(left) and len(gone):
        pairs = find_pairs(new.pictures.signatures[left], old.pictures.signatures[gone])
        ranked = zip(left[pairs.left].tolist(), gone[pairs.right].tolist(), pairs.distance, strict=True)
        # Frames of one scene look alike too, so each old picture has one successor at most.
        for row, candidate, _ in sorted(ranked, key=lambda pair: (unlikeness(*pair[:2])[2], pair[2])):
            if found[row] < 0 and candidate not in taken:
                found[row] = candidate
                taken.add(candidate)
    return found
