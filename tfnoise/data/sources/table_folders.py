"""A folder of images, whose labels are in its tables or else in the names of its folders."""

import dataclasses
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tfnoise.data.sources.columns import Ambiguous, Columns, ambiguous_labels
from tfnoise.data.sources.entries import Source
from tfnoise.data.sources.folders import (
    Listed,
    contents_of,
    folder_classes,
    from_listing,
    innermost,
    means_unlabelled,
    read_class_folders,
    split_in,
)
from tfnoise.data.sources.image_tables import Roles, listing, read_roles
from tfnoise.data.sources.parquet import read_parquet
from tfnoise.data.sources.table_rows import Images
from tfnoise.labels.names import folded
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.tables import MissingHeader, has_heading, table_stem

FOLDER_NAMES = "folder"  # as --label_column
_MOST_OMITTED = 0.1  # a table that leaves out more may be a list of corrections rather than the labels
_DEEPEST, _MOST_IN_A_FOLDER = 3, 50  # past these, tables describe single images
_OUR_OWN = ("confidence", "decision", "clean", "given")  # predictions, reviews and exported label sets
_PART = re.compile(r"(.*[ _-])?(part|batch|upload|shard|chunk|fold|images?|imgs?)[ _-]?\d+", re.IGNORECASE)
_ABOUT_LABELS = re.compile(r"label|class|annotat|truth|target|species|breed|diagnos", re.IGNORECASE)
_HELD_OUT = ("val", "test")


def read_folder(folder: Path, columns: Columns) -> Source:
    contents, notes = contents_of(folder), list[str]()
    packed = [folder / name for name in contents.tables if name.lower().endswith(".parquet")]
    if packed and (source := read_parquet(packed, columns)):
        return source
    if contents.images and contents.tables:
        root = innermost(folder)
        wrapper = "".join(f"{part}/" for part in root.relative_to(folder).parts)
        paths, tables = ([one.removeprefix(wrapper) for one in some] for some in contents[:2])
        if source := _Folder(Images(root, paths), notes).read(tables, columns):
            used = Counter(Path(file).suffix.lower() for file in source.files if isinstance(file, Path))
            return dataclasses.replace(source, ignored=contents.ignored - used)
    if any(columns) and columns.label != FOLDER_NAMES:
        raise UserError(f"No table in {folder} names its images and has the column {listed(filter(None, columns))}.")
    source = read_class_folders(folder, contents)
    source.notes.extend(notes)
    return source


def _of_splits(tables: list[Roles]) -> list[Roles]:
    """Beside a table for training and one for testing, any other is about something else."""
    splits = [split_in(table_stem(roles.table.path)) for roles in tables]
    is_split = "train" in splits and not set(_HELD_OUT).isdisjoint(splits)
    return [roles for roles, split in zip(tables, splits, strict=True) if split or not is_split]


class _Folder:
    """`notes` is told of each table that could have held the labels, but is not used."""

    def __init__(self, images: Images, notes: list[str]) -> None:
        self._images, self._notes = images, notes
        self._by_folder = folder_classes(list(images.paths))
        classes = {name: label for name, (_, label) in self._by_folder.items() if label and not _PART.fullmatch(label)}
        self._classes = classes if len(set(classes.values())) > 1 else {}

    def read(self, tables: list[str], columns: Columns) -> Source | None:
        crowds = Counter(map(posixpath.dirname, tables))
        likely = [
            name
            for name in tables
            if name.count("/") <= _DEEPEST and crowds[posixpath.dirname(name)] <= _MOST_IN_A_FOLDER
        ]
        skimmed = [roles for name in likely if (roles := self._skimmed(self._images.root / name, columns))]
        sure = _of_splits(list(filter(self._is_sure, skimmed)))
        chosen = sure or list(filter(self._is_all_there_is, _of_splits(skimmed)))
        whole = [roles for one in chosen if (roles := read_roles(one.table.path, self._images, columns))]
        if not whole:
            return None
        items, unlabelled = listing(whole, self._images)
        files = [roles.table.path for roles in whole]
        names = listed(path.relative_to(self._images.root).as_posix() for path in files)
        items |= self._other_splits(items, unlabelled)
        omitted = [
            name
            for name in self._classes.keys() - items.keys() - unlabelled
            if self._by_folder[name][0] not in _HELD_OUT
        ]
        if len(omitted) > _MOST_OMITTED * (len(items) + len(unlabelled)) and self._has_classes(items):
            if all(has_heading([roles.path], ("id", "image_id")) for roles in whole):  # as --import_csv takes them
                self._notes.append(f"The classes are the folders, as {names} covers only some of the images.")
                return None
            raise UserError(
                f"{names} in {self._images.root} leaves out {len(omitted)} of its images, such as {min(omitted)}. To "
                "use only what it lists, give that file as --source. To take the labels from the folders' names, "
                f"give --label_column={FOLDER_NAMES}."
            )
        source = from_listing(sorted(items.values()), *files)
        source.notes.append(f"The labels come from {names}.")
        return dataclasses.replace(source, unlabelled=sorted((unlabelled | self._images.paths.keys()) - items.keys()))

    def _skimmed(self, path: Path, columns: Columns) -> Roles | None:
        """None for a table that is about something else. Its faults are then no concern of ours."""
        try:
            roles = read_roles(path, self._images, columns, skim=True)
        except Ambiguous:
            raise
        except UserError:
            if _ABOUT_LABELS.search(path.name) or table_stem(path).lower() in ("metadata", "train", "test", "val"):
                with suppress(MissingHeader):
                    read_roles(path, self._images, columns)
            return None
        if not roles or not roles.labels or "submission" in path.name.lower():
            return None
        ids, labels = roles.table.columns[roles.path], roles.table.columns[roles.labels[0]]
        lists_classes = all(map(str.isdigit, ids)) and len(set(labels)) == len(labels)
        return None if lists_classes or (roles.table.heading(*_OUR_OWN) and not columns.label) else roles

    def _is_sure(self, roles: Roles) -> bool:
        """Beside class folders, columns of marks may say anything, unless they are named after the classes."""
        if roles.labels[1:] and self._has_classes(self._named(roles)):
            return roles.is_sure and set(roles.labels) <= set(self._classes.values())
        return roles.is_sure

    def _is_all_there_is(self, roles: Roles) -> bool:
        """Whether a table with unfamiliar headings must hold the labels, as the folders do not."""
        table, names = roles.table, self._named(roles)
        if not self._has_classes(names):
            return True
        folders = [folded(self._classes.get(name, "")) for name in names]
        if any(list(map(folded, table.columns[heading])) == folders for heading in roles.labels):
            return False
        if any(map(_ABOUT_LABELS.search, (table.path.name, *roles.labels))):
            raise UserError(
                f"{ambiguous_labels(table, roles.labels)} For the folders' names, give --label_column={FOLDER_NAMES}."
            )
        self._notes.append(
            f"The classes are the folders. To use {listed(roles.labels)} of {table.path.name}, give --label_column."
        )
        return False

    def _named(self, roles: Roles) -> list[str]:
        return ["".join(roles.rows.find(cell)[:1]) for cell in roles.table.columns[roles.path]]

    def _has_classes(self, names: Iterable[str]) -> bool:
        return any(name in self._classes for name in names)

    def _other_splits(self, items: dict[str, Listed], unlabelled: set[str]) -> dict[str, Listed]:
        """The images in class folders, of the splits that the tables leave to them."""
        splits, labels = (
            {item.split or "train" for item in items.values()},
            {folded(item.label) for item in items.values()},
        )
        others = {
            name: Listed(name, label, split, self._images.file(name))
            for name, (split, label) in self._by_folder.items()
            if split and label and name not in items and name not in unlabelled and not means_unlabelled(label)
        }
        if "train" not in splits:
            return others
        classed = {item.split for item in others.values() if folded(item.label) in labels} - splits
        return {name: item for name, item in others.items() if item.split in classed}
