"""When the images of a source got their names and labels."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.intake import Taken
from tfnoise.data.pictures import Files
from tfnoise.data.sources import Located
from tfnoise.labels.names import renamed_classes

_CLOCK_TICK = 20_000_000  # nanoseconds; files are stamped by a coarser clock


def change_times(
    previous: Dataset | None, earlier: np.ndarray, files: Files, taken: list[Taken], origin: Located, now: int
) -> dict[str, np.ndarray]:
    """When each image got its id and its label, which orders a change to the source against people's decisions."""
    named_at, labelled_at = np.zeros((2, len(taken)), np.int64)
    if previous and (earlier >= 0).any():
        old, is_known = previous.files, earlier >= 0
        named_at, labelled_at = (previous.times(name)[earlier] * is_known for name in ("named_at", "labelled_at"))
        is_moved = ~is_known | (old.ids[earlier] != files.ids)
        # A class that has only changed its name corrects no label.
        before, classes_now = old.labels[earlier], defaultdict(list)
        for old_name, name in zip(before[is_known], files.labels[is_known], strict=True):
            classes_now[old_name].append(name)
        renames = renamed_classes(classes_now, set(files.labels))
        is_relabelled = is_known & (np.array([renames.get(name, name) for name in before], object) != files.labels)
        images = {one.file for one in taken}
        edited_at = max((state.modified for file, state in origin.states.items() if file not in images), default=now)
        for row in np.flatnonzero(is_moved | is_relabelled):
            times = [*_file_times(taken[row])] if is_moved[row] else [edited_at]
            when = next((one for one in times if previous.baked_at - _CLOCK_TICK < one <= now), now)
            named_at[row] = when if is_moved[row] else named_at[row]
            labelled_at[row] = when if is_relabelled[row] else labelled_at[row]
    return {"named_at": named_at, "labelled_at": labelled_at}


def _file_times(image: Taken) -> Iterator[int]:
    """The file's own, and its folder's for systems on which a move leaves the file's as it was."""
    yield image.state.renamed
    with suppress(OSError):
        if image.file and image.state.size >= 0:
            status = Path(image.file).parent.stat()
            yield max(status.st_ctime_ns, status.st_mtime_ns)
