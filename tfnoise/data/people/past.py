"""Which picture an id named when a table was written. Files may have been renamed, moved or deleted since."""

import functools
import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.sources import is_present
from tfnoise.data.sources.file_index import FileIndex
from tfnoise.data.versions import history, latest
from tfnoise.storage.arrays import read_arrays, write_arrays
from tfnoise.storage.tables import Table

_AUDITS = "audits"
_LEAST_MATCHED = 0.8  # of a table's rows; a spreadsheet may round some scores


class Past:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._index = functools.cache(lambda version: FileIndex(version.examples.ids))
        self._rows = functools.cache(lambda version: {image: row for row, image in enumerate(version.examples.ids)})

    @functools.cached_property
    def versions(self) -> list[Dataset]:
        """The dataset itself, then its other versions from the latest, then those of the same images elsewhere."""
        dataset = self._dataset
        siblings = (
            latest(folder) for folder in sorted(dataset.folder.parent.glob("[!.]*/")) if folder != dataset.folder
        )
        folders = [dataset.folder, *(one.folder for one in siblings if one and _is_related(one, dataset))]
        others = (one for folder in folders for one in history(folder) if one.version != dataset.version)
        return [
            dataset,
            *(one for one in others if one.origins or not one.damaged_files),
        ]  # or its pictures are unknown

    def find(self, cell: str) -> list[str]:
        """The ids that a cell may mean, in any version."""
        if any(cell in self._rows(version) for version in self.versions):
            return [cell]
        return next(filter(None, (self._index(version).find(cell) for version in self.versions)), [])

    def subject_of(self, table: Table, ids: list[str]) -> Dataset | None:
        """The version that an audit wrote this table for. The page names it; `issues.csv` is known by its scores."""
        name = None
        if heading := table.heading("dataset_version"):
            name = table.columns[heading][0].removeprefix("v")
        elif table.heading("suggested") and (heading := table.heading("score")):
            with suppress(ValueError):
                rows = _marks(ids, [float(cell.replace(",", ".") or 0) for cell in table.columns[heading]])
                audits = (
                    path
                    for folder in {one.folder for one in self.versions}
                    for path in (folder / _AUDITS).glob("*.npz")
                )
                shares = {path: np.isin(rows, (read_arrays(path) or {}).get("rows", ())).mean() for path in audits}
                best = max(shares, key=lambda path: (shares[path], path.stat().st_mtime))
                name = best.stem.partition("-")[0] if shares[best] > _LEAST_MATCHED else None
        return next((version for version in self.versions if version.version == name), None)

    def places(self, ids: Sequence[str], written_at: int, subject: Dataset | None) -> list[tuple[Dataset, int]]:
        """The version and the row of the picture that each id named at that time."""
        holders = [[version for version in self.versions if image in self._rows(version)] for image in ids]
        # An id that has gone since shows that the table was begun before it went.
        written_at = min([written_at, *(some[0].baked_at for some in holders if some[0] is not self._dataset)])
        named_at = functools.cache(lambda version: version.times("named_at"))
        chosen = [
            subject
            if subject and subject in some
            else next((one for one in some if named_at(one)[self._rows(one)[image]] <= written_at), some[-1])
            for image, some in zip(ids, holders, strict=True)
        ]
        return [(version, self._rows(version)[image]) for image, version in zip(ids, chosen, strict=True)]

    def had_label(self, image: str, name: str) -> bool:
        """Whether the source has ever given that id that label."""
        rows = ((version, self._rows(version).get(image)) for version in self.versions)
        return any(row is not None and version.classes[version.examples.labels[row]] == name for version, row in rows)


def note_audit(dataset: Dataset, ids: np.ndarray, scores: np.ndarray) -> None:
    """So that its table is known again, even from a copy that was sorted or filtered."""
    rows = _marks(ids.tolist(), scores.tolist())
    with suppress(OSError):
        write_arrays(
            dataset.folder / _AUDITS / f"{dataset.version}-{zlib.crc32(rows.tobytes()):08x}.npz", {"rows": rows}
        )


def _marks(ids: list[str], scores: list[float]) -> np.ndarray:
    return np.array([zlib.crc32(f"{image} {score:.2e}".encode()) for image, score in zip(ids, scores, strict=True)])


def _is_related(other: Dataset, dataset: Dataset) -> bool:
    """Baked from the same source at another size, or from where this one lay before it was moved."""
    if other.source == dataset.source:
        return True
    sizes = sorted(sum(one.manifest["splits"].values()) for one in (other, dataset))
    if is_present(other.source) or 2 * sizes[0] < sizes[1] or not other.origins:
        return False
    return bool(np.isin(other.pictures.hashes[:, 0], dataset.pictures.hashes).mean() > 0.5)
