"""Matching the names that people write to a dataset's classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

_AGREEING = 0.8


def composed(name: str) -> str:
    """macOS stores an accent in a file name apart from its letter; everything else joins them."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return composed(name).casefold().replace("_", " ").strip()


class ClassIndex:
    """Finds a class by its exact name or, where that is unambiguous, in another letter case or with spaces for `_`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact = {name: index for index, name in enumerate(classes)}
        counts = Counter(map(folded, classes))
        self._loose = {folded(name): index for index, name in enumerate(classes) if counts[folded(name)] == 1}

    def find(self, name: str) -> int | None:
        index = self._exact.get(name)
        return self._loose.get(folded(name)) if index is None else index


def has_two_orders(classes: Sequence[str]) -> bool:
    """Whether names that were sorted as text would sort otherwise by their numbers, as 10 and 2 do."""

    def by_numbers(name: str) -> list[str | float]:
        return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]

    return list(classes) == sorted(classes) != sorted(classes, key=by_numbers)


def renamed_classes(now: Mapping[str, Sequence[str]], classes: Collection[str]) -> dict[str, str]:
    """Old names to new, from the classes that each old class's images are in now.

    A name that is still in use was given up only if another class has taken it, as when two names are swapped.
    """
    commonest = {old: Counter(names).most_common(1)[0] for old, names in now.items() if len(names)}
    moved = {old: new for old, (new, count) in commonest.items() if new != old and count >= _AGREEING * len(now[old])}
    return {old: new for old, new in moved.items() if old not in classes or old in moved.values()}
