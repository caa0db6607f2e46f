"""Folders of classes, with or without folders of splits above them."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from tfnoise.data.images import EXTENSIONS
from tfnoise.data.sources.entries import Entry, Source, listed_source
from tfnoise.labels.names import ClassIndex, composed
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage import tables
from tfnoise.storage.files import read_json
from tfnoise.storage.outputs import written_in

CLASS_NAMES = "tfnoise-classes.json"  # beside the splits of an export: the class of each folder that has another name
_SPLIT_NAME = re.compile(
    r"(seg_)?((?P<train>train(ing)?)|(?P<val>val(id(ation)?)?|dev|eval)|(?P<test>test(ing)?))"
    r"([ _-]?(set|data|images))?\d*"
)
_UNLABELLED = re.compile(r"_?(no[ _-]?labels?|unlabell?ed)", re.IGNORECASE)
_JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


class Listed(NamedTuple):
    id: str
    label: str
    split: str | None  # as `split_named` gives it
    path: str  # or whatever else tells its reader where the image is


class Contents(NamedTuple):
    """The files below a folder, as sorted relative paths with `/`."""

    images: list[str]
    tables: list[str]
    ignored: Counter[str]  # all but the images, by extension


def split_named(name: str) -> str | None:
    """`train`, `val` or `test`, for the many ways in which people write those."""
    match = _SPLIT_NAME.fullmatch(name.casefold())
    return next(split for split, text in match.groupdict().items() if text) if match else None


def split_in(name: str) -> str | None:
    """The split that a word of a longer name gives, as in `train_labels` or `test-00000-of-00001`."""
    found = set(filter(None, map(split_named, re.findall(r"[^\W\d_]+", name))))
    return found.pop() if len(found) == 1 else None


def means_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name))


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in _JUNK_FOLDERS


def children(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not is_junk(child.name))


def innermost(folder: Path) -> Path:
    """Looks through the wrapper folders that unpacking leaves around a dataset."""
    while len(inside := children(folder)) == 1 and inside[0].is_dir() and not inside[0].is_symlink():
        if split_named(inside[0].name):
            break
        folder = inside[0]
    return folder


def image_id(relative_path: str) -> str:
    """The same on every operating system, and valid text even where the file's name is not."""
    return composed(os.fsencode(relative_path).decode(errors="backslashreplace"))


def contents_of(root: Path) -> Contents:
    """What tfnoise itself wrote there, such as a figure or a table of results, is not data."""
    found = Contents([], [], Counter())

    def visit(folder: str, prefix: str, above: tuple[str, ...], junk: bool) -> None:
        real = os.path.realpath(folder)
        if real in above:  # a link back up the tree
            return
        ours = written_in(Path(folder))
        with os.scandir(folder) as items:
            for item in items:
                skip = junk or is_junk(item.name) or item.name in ours
                if item.is_dir():
                    visit(item.path, f"{prefix}{item.name}/", (*above, real), skip)
                    continue
                _, dot, ending = item.name.lower().rpartition(".")
                if not skip and dot + ending in EXTENSIONS:
                    found.images.append(prefix + item.name)
                    continue
                found.ignored[dot + ending if dot else "(none)"] += 1
                if not skip and item.name.lower().endswith(tables.EXTENSIONS):
                    found.tables.append(prefix + item.name)

    visit(str(root), "", (), False)
    return Contents(sorted(found.images), sorted(found.tables), found.ignored)


def read_class_folders(root: Path, contents: Contents | None = None) -> Source:
    paths, _, ignored = contents or contents_of(root)
    if not paths:
        raise UserError(
            f"{root} holds no images. Expected a folder for each class, such as {root / 'cat' / '1.jpg'}. "
            "If they are in an archive or a .npz file, give that file as --source."
        )
    depth = _wrapper_depth(paths)
    below = [path.split("/")[depth:] for path in paths]
    has_splits = _has_split_folders(below)
    if not has_splits:
        _refuse_unknown_splits(below)
    top = root.joinpath(*paths[0].split("/")[:depth])
    classes = read_json(top / CLASS_NAMES)["classes"] if (top / CLASS_NAMES).is_file() else {}
    items, strays = [], []
    for path in paths:
        name = image_id(path)
        parts = name.split("/")[depth:]
        split = split_named(parts.pop(0)) if has_splits else None
        if split and len(parts) > 2 and split_named(parts[0]) == split and parts[0] == name.split("/")[depth]:
            parts.pop(0)  # unpacking train.zip gives train/train/
        if len(parts) < 2 or (has_splits and not split) or means_unlabelled(parts[0]):
            strays.append(name)
        else:
            items.append(Listed(name, classes.get(parts[0], parts[0]), split, f"{root}{os.sep}{path}"))
    if not items:
        raise UserError(
            f"{root} has images but no class folders. Put each class in a folder of its own, or give a CSV file "
            "with path and label columns as --source."
        )
    # An empty training folder shows that a class which only the test split has is no misspelling.
    empty = {classes.get(name, name) for name in _empty_class_folders(top, has_splits)}
    source = from_listing(items, untrained=empty)
    if unused := empty - set(source.classes):
        source.notes.append(f"These folders are empty, so they are not classes: {listed(sorted(unused))}.")
    return dataclasses.replace(source, ignored=ignored - Counter({".json": int(bool(classes))}), unlabelled=strays)


def from_listing(
    items: list[Listed], *files: Path, order: Sequence[str] = (), untrained: Collection[str] = ()
) -> Source:
    """Settles the splits, and gives them all one map from class name to index: in `order`, if there is one.

    Only a class in `order` or in `untrained` may lack training images.
    """
    present = {item.split for item in items}
    held_out = "test" if "test" in present else "val" if "val" in present else None
    splits: dict[str | None, str | None] = (
        {"train": "train", None: "train", held_out: "test"} if held_out else {"train": None, None: None}
    )
    if present <= {"val", "test"}:  # a test set on its own is all the data that there is
        splits = dict.fromkeys(present)
    classes = list(order) or sorted(
        {item.label for item in items if splits.get(item.split, "test") != "test" or item.label in untrained}
    )
    index = ClassIndex(classes)
    entries, unknown = [], set()
    for item in items:
        if item.split in splits:
            label = index.find(item.label)
            if label is None:
                unknown.add(item.label)
            else:
                entries.append(Entry(item.id, label, splits[item.split], item.path))
    if unknown:
        raise UserError(
            f"The {held_out} split has classes with no training images: {listed(sorted(unknown))}. "
            "Rename or remove them, or add training images."
        )
    source = listed_source(classes, entries, *files)
    if len(entries) < len(items):
        source.notes.append(f"Left out {len(items) - len(entries)} validation images, as there is a test split too.")
    return source


def folder_classes(ids: Sequence[str]) -> dict[str, tuple[str | None, str | None]]:
    """For each id, the split and the class that its folders suggest, whatever the layout."""
    depth, found = _wrapper_depth(sorted(ids)), {}
    for name in ids:
        folders, split = name.split("/")[depth:-1], None
        while folders and (named := split_named(folders[0])) and split in (None, named):
            split, folders = named, folders[1:]
        found[name] = split, folders[0] if folders else None
    return found


def _empty_class_folders(top: Path, has_splits: bool) -> list[str]:
    parents = [one for one in top.glob("*/") if split_named(one.name) == "train"] if has_splits else [top]
    folders = (one for parent in parents for one in children(parent) if one.is_dir())
    return [image_id(one.name) for one in folders if not children(one) and not means_unlabelled(one.name)]


def _wrapper_depth(paths: list[str]) -> int:
    """How many leading folders all images share, short of a split folder or the class folder."""
    first, last = paths[0].split("/"), paths[-1].split("/")
    depth, deepest = 0, min(path.count("/") for path in paths) - 1
    while depth < deepest and first[depth] == last[depth] and not split_named(first[depth]):
        depth += 1
    return depth


def _has_split_folders(paths: list[list[str]]) -> bool:
    """`train` can be a class too, as in CIFAR-100; a split is a `train` with class folders in it."""
    folders = {(one[0], len(one) > 2) for one in paths if len(one) > 1}
    tops = {(split_named(top), nested) for top, nested in folders if not means_unlabelled(top)}
    kinds = {split for split, _ in tops}
    if "train" in kinds and kinds & {"val", "test"} and ("train", True) not in tops and None not in kinds:
        raise UserError("The train folder has no class folders. Add them, or give a CSV file of paths and labels.")
    return ("train", True) in tops and (None not in kinds or bool(kinds & {"val", "test"}))


def _refuse_unknown_splits(paths: list[list[str]]) -> None:
    """Two or three folders with the same folders in each may be splits, or classes with subdivisions."""
    inside: dict[str, set[str | None]] = {}
    for parts in paths:
        if len(parts) > 1:
            inside.setdefault(parts[0], set()).add(parts[1] if len(parts) > 2 else None)
    shared = set.intersection(*inside.values()) if len(inside) in (2, 3) else set()
    if len(shared) > 1 and None not in shared:
        raise UserError(
            f"Both {listed(inside)} and the folders in each ({listed(sorted(map(str, shared)))}) could be the classes. "
            "Arrange them as train/CLASS and test/CLASS, or give a CSV file of paths and labels as --source."
        )
