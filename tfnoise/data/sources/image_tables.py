"""Tables of image files and their labels, as a source."""

import dataclasses
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfnoise.data.sources.columns import (
    LABEL_HEADINGS,
    PATH_HEADINGS,
    Columns,
    ambiguous_labels,
    class_names,
    label_cells,
    label_columns,
    path_column,
    read_splits,
    split_column,
)
from tfnoise.data.sources.entries import Source
from tfnoise.data.sources.file_index import is_file_name
from tfnoise.data.sources.folders import Listed, contents_of, from_listing, image_id, split_in
from tfnoise.data.sources.table_rows import Images, Rows, split_of_path
from tfnoise.runtime.errors import UserError
from tfnoise.storage.tables import Table, read_any_table, table_stem

_MOST_DISTINCT = 0.9  # of the cells in a column that is only guessed to hold labels


class Roles(NamedTuple):
    """A table that names images, and the headings of its columns."""

    table: Table
    rows: Rows
    path: str
    split: str | None
    labels: list[str]
    is_sure: bool  # of the labels


def read_image_table(path: Path, columns: Columns) -> Source:
    images = Images(path.parent)
    roles = read_roles(path, images, columns)
    if roles is None:
        raise UserError(f"No column of {path} names an image. Paths are read from the table's own folder.")
    items, unlabelled = listing([roles], images)
    inside = [name for name in (*items, *unlabelled) if not name.startswith(("/", "../")) and ":/" not in name]
    searched = images.root if images.is_listed else None
    if inside and (path.parent / (common := posixpath.commonpath(list(map(posixpath.dirname, inside))))).is_dir():
        beside = (image_id(posixpath.join(common, one)) for one in contents_of(path.parent / common).images)
        unlabelled |= set(beside) - items.keys()
        searched = searched or path.parent / common
    source = from_listing(sorted(items.values()), path)
    return dataclasses.replace(source, unlabelled=sorted(unlabelled), searched=searched)


def read_roles(path: Path, images: Images, columns: Columns, skim: bool = False) -> Roles | None:
    """None if the table names no images. With `skim`, also if it lacks a column that the user has named."""
    rows = Rows(images, path)
    headings = (*PATH_HEADINGS, *filter(None, columns))
    table = read_any_table(path, headings, lambda cell: is_file_name(cell) or bool(rows.find(cell)), skim)
    if skim and not all(map(table.heading, filter(None, columns))):
        return None
    files = path_column(table, rows.find_literally, columns.path) or path_column(table, rows.find)
    if files is None and table.heading(*LABEL_HEADINGS):  # its files are missing, which baking will say
        files = next((heading for heading, cells in table.columns.items() if any(map(is_file_name, cells[:1]))), None)
    if files is None:
        return None
    split = split_column(table, [files, columns.label and table.heading(columns.label)], columns.split)
    return Roles(table, rows, files, split, *label_columns(table, [files, split], columns.label))


def listing(tables: Sequence[Roles], images: Images) -> tuple[dict[str, Listed], set[str]]:
    """The labelled images by their ids, and the ids of the rows without a label."""
    for roles in tables:
        if not roles.is_sure and len(roles.labels) != 1:
            raise ambiguous_labels(roles.table, roles.labels)
    cells = [label_cells(roles.table, roles.labels) for roles in tables]
    for roles, column in zip(tables, cells, strict=True):
        if not roles.is_sure and len(set(column)) > max(2, _MOST_DISTINCT * len(column)):
            raise UserError(
                f"{roles.table.path} has no column of labels: nearly every row has its own {roles.labels[0]}, as "
                "captions do. If those are the classes, say so with --label_column."
            )
    classes = class_names([(roles.table, column) for roles, column in zip(tables, cells, strict=True)])
    own_splits = [_split_of_table(roles.table.path.relative_to(images.root)) for roles in tables]
    found: dict[str, tuple[Listed, Table]] = {}
    unlabelled = set()
    for roles, column, own_split in zip(tables, cells, own_splits, strict=True):
        table, labels = roles.table, [classes[cell] for cell in column]
        splits: Sequence[str | None] = read_splits(table, roles.split) if roles.split else [own_split] * len(labels)
        names = roles.rows.names(table, roles.path, splits)
        if not roles.split and (len(tables) == 1 or {"val", "test"}.isdisjoint(own_splits)):
            by_path = list(map(split_of_path, names, labels, strict=True))
            is_telling = "train" in by_path or not own_split or (own_split != "train" and all(by_path))
            splits = by_path if is_telling else splits
        for row, (name, label, split) in enumerate(zip(names, labels, splits, strict=True)):
            if label is None:
                unlabelled.add(image_id(name))
                continue
            item = Listed(image_id(name), label, split, images.file(name))
            earlier, its_table = found.setdefault(item.id, (item, table))
            if earlier != item and its_table is table:
                raise table.error(row, f"{item.id} is listed before with another label or split. Keep one row.")
            if earlier != item:
                raise UserError(
                    f"{images.root} has several tables of images, and {its_table.path.name} and {table.path.name} "
                    f"differ on {item.id}. Give the right one as --source."
                )
    return {name: item for name, (item, _) in found.items()}, unlabelled - found.keys()


def _split_of_table(path: Path) -> str | None:
    return split_in(table_stem(path)) or split_of_path(path.as_posix())
