"""Parquet files with the images inside them, as Hugging Face stores a dataset."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfnoise.data.sources.arrays import place_of, positional_source
from tfnoise.data.sources.columns import (
    Columns,
    ambiguous_labels,
    label_cells,
    label_columns,
    named_column,
    read_splits,
    split_column,
)
from tfnoise.data.sources.entries import Entry, Source
from tfnoise.data.sources.folders import split_in
from tfnoise.runtime.errors import UserError, choose, listed
from tfnoise.storage.tables import read_any_table

_ROWS_AT_ONCE = 64


def read_parquet(files: Sequence[Path], columns: Columns) -> Source | None:
    """None if they hold no images, and so can only be tables of image files."""
    import pyarrow.parquet  # slow to import

    tables = {path: read_any_table(path, (), bool) for path in files}  # first, as it names a damaged file
    schemas = {path: pyarrow.parquet.read_schema(path) for path in files}
    held = {path: [field.name for field in schema if "binary" in str(field.type)] for path, schema in schemas.items()}
    if not (files := [path for path in files if held[path]]):
        return None
    if len(folders := {path.parent.parent if split_in(path.parent.name) else path.parent for path in files}) > 1:
        raise UserError(f"There are Parquet files in {listed(sorted(folders))}. Give one of those as --source.")
    first, features = tables[files[0]], _features(schemas[files[0]].metadata)
    image = _image_column(files[0], held[files[0]], columns.path)
    classed = [name for name, feature in features.items() if "names" in feature and name in first.columns]
    split = split_column(first, classed, columns.split)
    labels, is_sure = label_columns(first, [split], columns.label)
    labels = labels if is_sure else classed or labels
    if not is_sure and len(labels) != 1:
        raise ambiguous_labels(first, labels)

    cells: dict[str | None, list[str]] = defaultdict(list)
    places: dict[Path, list[tuple[str | None, int]]] = {}
    own_splits = {path: split_in(path.stem) or split_in(path.parent.name) for path in files}
    others = [path for path in files if not own_splits[path] and any(own_splits.values())]
    for path in (path for path in files if path not in others):
        table, places[path] = tables[path], []
        splits: Sequence[str | None] = read_splits(table, split) if split else [own_splits[path]] * len(table.lines)
        for own, cell in zip(splits, label_cells(table, [named_column(table, one) for one in labels]), strict=True):
            places[path].append((own, len(cells[own])))
            cells[own].append(cell)
    source = positional_source(cells, features.get(labels[0], {}).get("names", []), files[0])
    if others:
        source.notes.append(f"Left out the files of other splits: {listed(path.name for path in others)}.")

    def entries() -> Iterator[Entry]:
        wanted = {place_of(entry): entry for entry in source.entries}
        for path, rows in places.items():
            with pyarrow.parquet.ParquetFile(path) as file:
                batches = file.iter_batches(_ROWS_AT_ONCE, columns=[image])
                for place, value in zip(rows, (one for batch in batches for one in batch[0].to_pylist()), strict=True):
                    if place in wanted:
                        content = value.get("bytes") if isinstance(value, dict) else value
                        yield wanted[place]._replace(content=content if isinstance(content, bytes) else b"")

    return dataclasses.replace(source, entries=entries(), files=list(places))


def _features(metadata: dict[bytes, bytes] | None) -> dict[str, dict[str, Any]]:
    """What Hugging Face says of each column. A column of classes has their `names`."""
    features = json.loads((metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: feature for name, feature in features.items() if isinstance(feature, dict)}


def _image_column(path: Path, candidates: list[str], name: str | None) -> str:
    if name:
        return choose(name, candidates, "column of images")
    if len(candidates) > 1 and "image" not in candidates:
        raise UserError(f"In {path}, {listed(candidates)} could each be the images. Say which with --path_column.")
    return "image" if "image" in candidates else candidates[0]
