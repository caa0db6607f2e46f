"""The built-in noises: from the settings and the classes to a transition matrix, for all but one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfnoise.labels import noise
from tfnoise.labels.hierarchies import built_in_set, built_in_wordnet, named_hierarchy
from tfnoise.labels.instance_noise import InstanceNoise
from tfnoise.labels.names import ClassIndex, has_two_orders
from tfnoise.labels.wordnet import wordnet_hierarchy
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.choices import NOISES
from tfnoise.settings.data import NoiseSettings
from tfnoise.storage.tables import read_rows

_CIFAR10_FLIPS = {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog", "dog": "cat"}


@dataclass(frozen=True)
class NoiseModel:
    matrix: np.ndarray
    clusters: list[list[int]]  # empty where the noise has none
    distances: np.ndarray | None = None


def noise_model(
    settings: NoiseSettings, classes: Sequence[str], trust_order: bool = False
) -> NoiseModel | InstanceNoise:
    """`trust_order` takes a matrix without names in the classes' own order, as a run that has begun with it did."""
    if (
        settings.matrix
        and has_two_orders(classes)
        and not trust_order
        and not _has_names(absolute(settings.matrix), classes)
    ):
        raise UserError(
            f"{settings.matrix} does not name its classes, and they could be in the order of their text "
            f"({listed(classes, 5)}) or of their numbers. Give a CSV file with the names above or beside the matrix."
        )
    if len(classes) > noise.MAX_CLASSES:
        raise UserError(f"Label noise is limited to {noise.MAX_CLASSES:,} classes; this dataset has {len(classes):,}.")
    return NOISES[settings.noise or ""](settings, classes)


def uniform(settings: NoiseSettings, classes: Sequence[str]) -> NoiseModel:
    return NoiseModel(noise.cluster_matrix([range(len(classes))], settings.noise_rate or 0), [])


def symmetric(settings: NoiseSettings, classes: Sequence[str]) -> NoiseModel:
    """A label is drawn again from all classes, its own included."""
    rate = (settings.noise_rate or 0) * (1 - 1 / len(classes))
    return NoiseModel(noise.cluster_matrix([range(len(classes))], rate), [])


def asymmetric(settings: NoiseSettings, classes: Sequence[str]) -> NoiseModel:
    """The flips of Patrini et al. 2017 on CIFAR, and `pair` on other classes."""
    if settings.hierarchy:
        return pair(settings, classes)
    if built_in_set(classes) == "cifar10":
        flips = _CIFAR10_FLIPS
    elif built_in_set(classes) == "cifar100":
        parents = named_hierarchy("cifar100-superclasses").parents
        groups = [
            sorted(one for one in parents if parents[one] == [name]) for (name,) in set(map(tuple, parents.values()))
        ]
        flips = {name: group[(place + 1) % len(group)] for group in groups for place, name in enumerate(group)}
    else:
        return pair(settings, classes)
    index, matrix, rate = ClassIndex(classes), np.eye(len(classes)), settings.noise_rate or 0
    for true, given in (map(index.find, flip) for flip in flips.items()):
        matrix[true, true], matrix[true, given] = 1 - rate, rate
    return NoiseModel(matrix, [])


def instance(settings: NoiseSettings, classes: Sequence[str]) -> InstanceNoise:
    return InstanceNoise(settings.noise_rate or 0, len(classes))


def clustered(settings: NoiseSettings, classes: Sequence[str]) -> NoiseModel:
    distances = class_distances(settings, classes)
    clusters = noise.ward_clusters(distances, settings.clusters or noise.default_cluster_count(distances))
    return NoiseModel(noise.cluster_matrix(clusters, settings.noise_rate or 0), clusters, distances)


def pair(settings: NoiseSettings, classes: Sequence[str]) -> NoiseModel:
    distances = class_distances(settings, classes)
    return NoiseModel(noise.pair_matrix(distances, settings.noise_rate or 0), [], distances)


def given(settings: NoiseSettings, classes: Sequence[str]) -> NoiseModel:
    path = absolute(settings.matrix or "")
    matrix = read_array(path) if path.suffix.lower() == ".npy" else _read_matrix(path, classes)[0]
    return NoiseModel(noise.checked_matrix(matrix.astype(np.float64), classes), [])


def class_distances(settings: NoiseSettings, classes: Sequence[str]) -> np.ndarray:
    """In the hierarchy that the settings name, or else in WordNet."""
    if hierarchy := named_hierarchy(settings.hierarchy) if settings.hierarchy else built_in_wordnet(classes):
        return hierarchy.distances(classes)
    hierarchy = wordnet_hierarchy(classes)
    say("The classes' WordNet senses were chosen automatically; `tfnoise hierarchy` shows them and lets you edit them.")
    return hierarchy.distances(classes)


def read_array(path: Path) -> np.ndarray:
    """A user's .npy file, mapped rather than read, so that its shape can be refused before it fills the memory."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise UserError(f"{path} is not a .npy file of numbers ({error}). Save it with numpy.save.") from error
    if array.dtype.kind not in "biuf":
        raise UserError(f"{path} holds {array.dtype} values, not numbers.")
    return array


def _has_names(path: Path, classes: Sequence[str]) -> bool:
    return path.suffix.lower() != ".npy" and _read_matrix(path, classes)[1]


def _read_matrix(path: Path, classes: Sequence[str]) -> tuple[np.ndarray, bool]:
    """Bare numbers in class order, or with names above, beside or both, in any order; and whether it had names."""
    count, index = len(classes), ClassIndex(classes)

    def order(names: list[str]) -> list[int] | None:
        places = [place for place in map(index.find, names) if place is not None]
        return places if sorted(places) == list(range(count)) == list(range(len(names))) else None

    def is_first(cells: list[str]) -> bool:
        is_numeric = all(_number(cell) is not None for cell in cells[-count:])
        return len(cells) in (count, count + 1) and (is_numeric or order(cells[-count:]) is not None)

    expected = f"{count} rows of {count} numbers, with or without the class names"
    rows = list(read_rows(path, is_first, expected, delimiters=";\t,"))  # `0,8;0,2` has decimal commas
    columns = None
    if len(rows) == count + 1:
        line, header = rows.pop(0)
        columns = order(header[-count:])
        if columns is None and header[-count:] != [str(number) for number in range(count)]:
            raise UserError(f"{path}, line {line}: expected the names of the {count} classes, or one row fewer.")
    if len(rows) != count:
        raise UserError(f"{path}: expected {expected}, but there are {len(rows)} rows.")
    for line, cells in rows:
        if len(cells) != len(rows[0][1]) or len(cells) < count or None in map(_number, cells[-count:]):
            raise UserError(f"{path}, line {line}: expected {count} numbers. Write 0 rather than leave a cell empty.")
    side = [cells[0] for _, cells in rows] if len(rows[0][1]) > count else None
    if side and order(side) is None and side != [str(number) for number in range(count)]:
        raise UserError(f"{path}: the first column should name each of the dataset's classes once.")
    named_rows = order(side) if side else None
    matrix = np.empty((count, count))
    places = np.ix_(named_rows or columns or range(count), columns or named_rows or range(count))
    matrix[places] = [[_number(cell) for cell in cells[-count:]] for _, cells in rows]
    return matrix, bool(named_rows or columns)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return None
