"""Class hierarchies as `child,parent` files: the built-in ones, a user's own, and the distances that they give."""

import functools
import graphlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.labels.names import ClassIndex, composed
from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.base import absolute
from tfnoise.storage.tables import read_table, write_table

BUILT_IN = Path(__file__).parents[1] / "assets" / "hierarchies"
WNID = re.compile(r"n\d{8}(?!\d)")
_SYNSET_NAME = re.compile(r"\S+\.n\.\d\d")
_WORDNET_ROOT = "entity.n.01"


class Sense(NamedTuple):
    synset: str
    name: str
    gloss: str


@dataclass(frozen=True)
class Hierarchy:
    """A graph without cycles, in which a node may have several parents. `senses` tells readers what classes mean."""

    parents: dict[str, list[str]]
    senses: dict[str, Sense] = field(default_factory=dict)

    @functools.cached_property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys([*self.parents, *(parent for above in self.parents.values() for parent in above)]))

    def nodes_of(self, classes: Sequence[str]) -> list[str]:
        index = ClassIndex(self.nodes)
        places = [index.find(name) for name in classes]
        if missing := [name for name, place in zip(classes, places, strict=True) if place is None]:
            raise UserError(
                f"The hierarchy lacks these classes: {listed(missing, 20)}. Add a child,parent row for each."
            )
        return [self.nodes[place] for place in places if place is not None]

    def hops_up(self, node: str) -> dict[str | None, int]:
        """The fewest hops to the node itself and each ancestor. `None` is a root above all others."""
        hops: dict[str | None, int] = {node: 0}
        queue = [node]
        for current in queue:
            above: Sequence[str | None] = self.parents.get(current, [])
            for parent in above or [None]:
                if parent not in hops:
                    hops[parent] = hops[current] + 1
                    queue += [parent] if parent is not None else []
        return hops

    def distances(self, classes: Sequence[str]) -> np.ndarray:
        """[K, K]: over shared ancestors, the least value of the larger of the two hop counts (Deng et al. 2010)."""
        below = defaultdict(list)
        for index, node in enumerate(self.nodes_of(classes)):
            for ancestor, hops in self.hops_up(node).items():
                below[ancestor].append((index, hops))
        distances = np.full((len(classes),) * 2, np.iinfo(np.int16).max, np.int16)
        for members in below.values():
            indices, counts = np.array(members, np.int16).T
            block = np.ix_(indices, indices)
            distances[block] = np.minimum(distances[block], np.maximum.outer(counts, counts))
        return distances

    def only(self, classes: Sequence[str]) -> Hierarchy:
        """The part that these classes need, under their own spelling."""
        spelt = dict(zip(self.nodes_of(classes), classes, strict=True))
        needed = {ancestor for node in spelt for ancestor in self.hops_up(node)}
        nodes = [*spelt, *(node for node in self.parents if node in needed and node not in spelt)]
        return Hierarchy(
            {spelt.get(node, node): [spelt.get(up, up) for up in self.parents.get(node, [])] for node in nodes},
            {name: self.senses[node] for node, name in spelt.items() if node in self.senses},
        )

    def write(self, path: Path) -> None:
        rows = (
            (child, parent, *self.senses.get(child, ("", "", "")))
            for child, parents in self.parents.items()
            for parent in parents
        )
        write_table(path, ("child", "parent", *Sense._fields), rows)


def read_hierarchy(path: Path) -> Hierarchy:
    table = read_table(
        path,
        {"child": ("child", "class"), "parent": ("parent", "superclass", "group")},
        {column: (column,) for column in Sense._fields},
    )
    children, uppers = ([composed(name) for name in table.columns[column]] for column in ("child", "parent"))
    as_child = ClassIndex(names := list(dict.fromkeys(children)))
    hierarchy = Hierarchy({})
    spellings: dict[str, str] = {}
    for row, (child, parent) in enumerate(zip(children, uppers, strict=True)):
        if not child:
            raise table.error(row, f"the parent {parent!r} has no child beside it. Fill it in or delete the row.")
        above = hierarchy.parents.setdefault(child, [])
        place = as_child.find(parent)  # `Animal` and `animal` are one group
        parent = spellings.setdefault(parent.casefold(), parent) if place is None else names[place]
        if parent and parent != child and parent not in above:
            above.append(parent)
        if all(column in table.columns for column in Sense._fields) and table.columns["synset"][row]:
            hierarchy.senses[child] = Sense(*(table.columns[column][row] for column in Sense._fields))
    _check(hierarchy, path)
    return hierarchy


def _check(hierarchy: Hierarchy, path: Path) -> None:
    try:
        graphlib.TopologicalSorter(hierarchy.parents).prepare()
    except graphlib.CycleError as error:
        raise UserError(f"{path} has a cycle: {' > '.join(error.args[1])}. Remove one of those rows.") from error
    loose = [node for node in hierarchy.nodes if node not in hierarchy.parents and _SYNSET_NAME.fullmatch(node)]
    if _WORDNET_ROOT in loose and len(loose) > 1:
        loose.remove(_WORDNET_ROOT)
        raise UserError(
            f"{path} gives no parent for {listed(loose)}. Add rows up to {_WORDNET_ROOT}, or have them written "
            f"with `tfnoise hierarchy --senses=CLASS={loose[0]}`."
        )


def named_hierarchy(name: str) -> Hierarchy:
    """A user's file, or a built-in one by its name."""
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.csv"))}
    if absolute(name).is_file():
        return read_hierarchy(absolute(name))
    if name.lower() not in built_in:
        raise UserError(f"--hierarchy: there is no file {name}. The built-in ones are {listed(built_in)}.")
    return read_hierarchy(built_in[name.lower()])


def built_in_set(classes: Sequence[str]) -> str | None:
    """Plain names must match a standard set in full: among keyboards and monitors, `mouse` is not CIFAR's."""
    if set(classes) <= imagenet_names().keys():
        return "imagenet1k"
    for name in ("cifar10", "cifar100", "fashion-mnist"):
        index = ClassIndex(list(_built_in(name).senses))
        if len(classes) == len(_built_in(name).senses) and all(index.find(one) is not None for one in classes):
            return name
    return None


def built_in_wordnet(classes: Sequence[str]) -> Hierarchy | None:
    return _built_in(name) if (name := built_in_set(classes)) else None


@functools.cache
def imagenet_names() -> dict[str, str]:
    """ImageNet-1k's WordNet ids in class order, each with a readable name that no other has."""
    hierarchy = _built_in("imagenet1k")
    counts = Counter(sense.name.casefold() for sense in hierarchy.senses.values())
    return {
        wnid: sense.name
        if counts[sense.name.casefold()] == 1
        else f"{sense.name} ({hierarchy.parents[wnid][0].split('.')[0].replace('_', ' ')})"
        for wnid, sense in sorted(hierarchy.senses.items())
    }


def readable(name: str) -> str:
    """A class's name for people."""
    return imagenet_names().get(name, name) if WNID.fullmatch(name) else name


@functools.cache
def _built_in(name: str) -> Hierarchy:
    return read_hierarchy(BUILT_IN / f"{name}.csv")
