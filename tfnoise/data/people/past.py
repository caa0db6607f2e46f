"""Which picture an id named when a table was written. Files may have been renamed, moved or deleted since."""

import functools
from collections.abc import Sequence
from contextlib import suppress

from tfnoise.data.dataset import Dataset
from tfnoise.data.sources.file_index import FileIndex
from tfnoise.data.versions import history
from tfnoise.runtime.errors import UserError
from tfnoise.storage.files import read_json
from tfnoise.storage.tables import Table

_AUDIT = "audit.json"


class Past:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._index = functools.cache(lambda version: FileIndex(version.examples.ids))
        self._rows = functools.cache(lambda version: {image: row for row, image in enumerate(version.examples.ids)})

    @functools.cached_property
    def versions(self) -> list[Dataset]:
        """The dataset itself, then the others from the latest. A freed one of format 1 no longer knows its pictures."""
        others = (one for one in history(self._dataset.folder) if one.version != self._dataset.version)
        return [self._dataset, *(one for one in others if one.origins or not one.damaged_files)]

    def find(self, cell: str) -> list[str]:
        """The ids that a cell may mean, in any version."""
        if any(cell in self._rows(version) for version in self.versions):
            return [cell]
        return next(filter(None, (self._index(version).find(cell) for version in self.versions)), [])

    def subject_of(self, table: Table) -> Dataset | None:
        """The version that an audit wrote this table for: the page names it, and `issues.csv` lies beside its audit."""
        beside, name = table.path.with_name(_AUDIT), None
        if heading := table.heading("dataset_version"):
            name = table.columns[heading][0].removeprefix("v")
        elif (
            table.heading("suggested") and beside.is_file() and beside.stat().st_mtime < table.path.stat().st_mtime + 60
        ):
            with suppress(UserError):
                name = read_json(beside).get("version")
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
