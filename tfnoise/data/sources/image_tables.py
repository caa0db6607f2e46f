"""CSV files of image paths and labels."""

import os
import posixpath
from pathlib import Path, PureWindowsPath

from tfnoise.data.sources.entries import Source
from tfnoise.data.sources.folders import Listed, children, find_images, from_listing, image_id, split_named
from tfnoise.labels.names import composed, folded
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.tables import MissingHeader, Table, read_table

PATH_HEADINGS = ("path", "filepath", "image_path", "filename", "file", "image", "image_name")
LABEL_HEADINGS = ("label", "class", "category", "class_name", "labels")
EXTENSIONS = (".csv", ".tsv")
_MOST_OMITTED = 0.1  # a table that leaves out more may be a list of corrections rather than the labels


def read_image_table(path: Path) -> Source:
    return _source([_read(path, (*PATH_HEADINGS, "id", "image_id"))])


def read_tables_in(folder: Path) -> Source | None:
    """The source that a folder's own tables describe: one table, or one for each split. None if it has none."""
    tables = []
    for path in children(folder):
        if path.suffix.lower() in EXTENSIONS:
            try:
                tables.append(_read(path, PATH_HEADINGS))
            except MissingHeader:
                continue
    # Output of `predict` has a path and a class too, but guesses are not labels.
    tables = [table for table in tables if "confidence" not in table.columns]
    names = listed(table.path.name for table in tables)
    if len(tables) > 1 and not all(split_named(table.path.stem) for table in tables):
        raise UserError(f"{folder} has several tables of images: {names}. Give the right one as --source.")
    if all(split_named(table.path.stem) in ("val", "test") for table in tables):
        return None
    source = _source(tables)
    labelled = set(map(str, source.files))
    omitted = [
        path
        for path in find_images(folder)[0]
        if split_named(path.partition("/")[0]) not in ("val", "test") and str(folder / path) not in labelled
    ]
    if len(omitted) > _MOST_OMITTED * len(labelled):
        raise UserError(
            f"{names} in {folder} leaves out {len(omitted)} of its images, such as {omitted[0]}. To use only what it "
            "lists, give that file as --source. To take the labels from the folders' names, move it elsewhere."
        )
    source.notes.append(f"The labels come from {names}.")
    return source


def _read(path: Path, path_headings: tuple[str, ...]) -> Table:
    optional = {"split": ("split", "set", "subset"), "confidence": ("confidence",)}
    return read_table(path, {"path": path_headings, "label": LABEL_HEADINGS}, optional)


def _source(tables: list[Table]) -> Source:
    items: dict[str, Listed] = {}
    spellings: dict[str, set[str]] = {}
    for table in tables:
        whole = table.path.stem if len(tables) > 1 else "train"
        splits = table.columns.get("split", [whole] * len(table.lines))
        for row, (written, label, split) in enumerate(
            zip(table.columns["path"], table.columns["label"], splits, strict=True)
        ):
            if not written or not label:
                raise table.error(row, f"no {'label' if written else 'path'}. Fill it in or delete the row.")
            if not split_named(split):
                raise table.error(row, f"the split is {split!r}, but must be train, val or test.")
            relative = _locate(written, table.path.parent)
            path = os.path.normpath(f"{table.path.parent}/{relative}") if _is_relative(relative) else relative
            item = Listed(image_id(relative), composed(label), split_named(split), path)
            if items.setdefault(item.id, item) != item:
                raise table.error(row, f"{written} is listed before with another label or split. Keep one row.")
            spellings.setdefault(folded(label), set()).add(item.label)
    for names in spellings.values():
        if len(names) > 1 and len(min(names)) > 1:  # `a` and `A` are fair classes of handwriting
            raise UserError(
                f"{tables[0].path} spells a label in several ways: {listed(sorted(names))}. "
                "Use one spelling, or clearly different names if they are different classes."
            )
    return from_listing([items[name] for name in sorted(items)], *(table.path for table in tables))


def _is_relative(path: str) -> bool:
    return not PureWindowsPath(path).anchor


def _locate(written: str, folder: Path) -> str:
    """`written` relative to the table's folder, even if it is an absolute path from another machine."""
    path = posixpath.normpath(written.replace("\\", "/"))
    if _is_relative(path):
        return path
    if Path(path).exists():
        return Path(path).relative_to(folder).as_posix() if Path(path).is_relative_to(folder) else path
    parts = path.split("/")
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return next((tail for tail in tails if _is_relative(tail) and (folder / tail).exists()), path)
