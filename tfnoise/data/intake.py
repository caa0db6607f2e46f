"""Takes in a source's images. Only those that the dataset's last version lacks are decoded."""

import dataclasses
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfnoise.data.dataset import SPLITS, Dataset
from tfnoise.data.encoding import Encoded, Unreadable, encode_all, image_size
from tfnoise.data.images import ResizeRule
from tfnoise.data.shards import ByteRange, ShardWriter
from tfnoise.data.sources import FileState, Located
from tfnoise.data.sources.entries import Content, Entry, Source, content_hash
from tfnoise.runtime.progress import bar
from tfnoise.settings.base import SMALLEST_IMAGE

_SIZE_SAMPLE = 256
_LARGE_PIXELS = 200 * 200
_SIZE_TOLERANCE = 1.25  # of a new median side to the old; within it, a dataset keeps its size
_UNKNOWN = FileState(-1, 0, 0)


class Taken(NamedTuple):
    """An image of the source, once it is stored somewhere."""

    id: str
    label: int
    split: str | None
    state: FileState
    file: str | None
    encoded: Encoded  # without the image itself
    place: ByteRange
    record: tuple[str, int, str | None]  # the id, label and split that it is stored under


class Intake:
    """New images go to shards in `folder`: those of their split or, until the split is known, of none."""

    def __init__(self, origin: Located, source: Source, previous: Dataset | None, folder: Path) -> None:
        self._origin, self._source, self._folder = origin, source, folder
        self._entries, sample = _peek(source.entries)
        sizes = (image_size(entry.content) for entry in sample)
        self._sizes = [size for size in sizes if size] or [(SMALLEST_IMAGE, SMALLEST_IMAGE)]
        self._previous = previous
        self.taken: list[Taken] = []
        self.unreadable: dict[str, str] = {}
        self.checksums: dict[Path, int] = {}  # of each shard that holds an image
        self.records: Counter[Path] = Counter()  # in each

    def rule(self, side: int | None, bits: int | None) -> ResizeRule:
        rule = ResizeRule.square(side) if side else ResizeRule.suiting(self._sizes, SMALLEST_IMAGE)
        if (old := self._previous and self._previous.rule) and not side and old.is_photo == rule.is_photo:
            ratios = np.divide((rule.height, rule.width), (old.height, old.width))
            rule = old if max(*ratios, *1 / ratios) <= _SIZE_TOLERANCE else rule
        return dataclasses.replace(rule, bits=bits)

    def run(self, rule: ResizeRule) -> None:
        stored = _Stored(self._previous, rule)
        self.records.update(one.place.path for one in stored.by_id.values())
        waiting: deque[tuple[Entry, Taken | None]] = deque()

        def new_contents() -> Iterator[Content]:
            for entry in self._entries:
                state = self._state(entry)
                waiting.append(
                    (
                        entry if isinstance(entry.content, str) else entry._replace(content=b""),
                        stored.find(entry, state),
                    )
                )
                if waiting[-1][1] is None:
                    yield entry.content

        results = encode_all(new_contents(), rule, large=bool(np.prod(self._sizes, axis=1).mean() > _LARGE_PIXELS))
        with ExitStack() as stack, bar("Baking", self._source.count) as progress:
            writers = {
                split: stack.enter_context(closing(ShardWriter(self._folder, f"new-{split}", rule)))
                for split in (*SPLITS, None)
            }
            for result in itertools.chain(results, [None]):
                while waiting and (known := waiting[0][1]):
                    self._take(waiting.popleft()[0], *known[-3:])
                    progress.update()
                if result is None:
                    break
                entry = waiting.popleft()[0]
                progress.update()
                if isinstance(result, Unreadable):
                    self.unreadable[entry.id] = result.problem
                else:
                    place = writers[entry.split].add(entry.id, entry.label, *result[:3])
                    self.records[place.path] += 1
                    self._take(entry, result._replace(image=b""), place, entry[:3])
        self.checksums = stored.checksums | {
            path: crc for one in writers.values() for path, crc in one.checksums.items()
        }

    def _state(self, entry: Entry) -> FileState:
        return self._origin.states.get(entry.content, _UNKNOWN) if isinstance(entry.content, str) else _UNKNOWN

    def _take(self, entry: Entry, *stored: Any) -> None:
        file = entry.content if isinstance(entry.content, str) else None
        self.taken.append(Taken(*entry[:3], self._state(entry), file, *stored))


class _Stored:
    """The images of an earlier version that can be used again: those in sound shards, stored by the same rule."""

    def __init__(self, dataset: Dataset | None, rule: ResizeRule) -> None:
        self.by_id: dict[str, Taken] = {}
        self._by_hash: dict[int, Taken] = {}
        self.checksums: dict[Path, int] = {}
        if not (dataset and dataset.origins and (dataset.rule, dataset.rule.bits) == (rule, rule.bits)):
            return
        if any(name.endswith(".npz") for name in dataset.damaged_files):
            return
        examples, origins, training = dataset.examples, dataset.origins, len(dataset.train)
        self.checksums = {
            path: dataset.manifest["crc32"][path.name]
            for path in examples.shards
            if path.name not in dataset.damaged_files
        }
        columns = (examples.labels, examples.shard, examples.offset, examples.length, examples.height, examples.width)
        rows = zip(
            examples.ids,
            *(one.tolist() for one in (*columns, origins["hashes"], origins["areas"], origins["states"])),
            strict=True,
        )
        for row, (image, label, shard, offset, length, height, width, hashes, area, state) in enumerate(rows):
            if (path := examples.shards[shard]) in self.checksums:
                encoded = Encoded(b"", height, width, origins["signatures"][row].tobytes(), hashes[0], hashes[1], area)
                record = image, label, SPLITS[row >= training]
                taken = Taken(*record, FileState(*state), None, encoded, ByteRange(path, offset, length), record)
                self.by_id[image] = self._by_hash[encoded.file_hash] = taken

    def find(self, entry: Entry, state: FileState) -> Taken | None:
        namesake = self.by_id.get(entry.id)
        if not self.by_id or (namesake and namesake.state == state != _UNKNOWN):
            return namesake
        try:
            own = content_hash(entry.content)
        except OSError:
            return None
        return namesake if namesake and namesake.encoded.file_hash == own else self._by_hash.get(own)


def _peek(entries: Iterable[Entry]) -> tuple[Iterable[Entry], list[Entry]]:
    """The entries, and a sample of them: from throughout a list, or from the start of a stream."""
    if isinstance(entries, list):
        return entries, entries[:: max(1, len(entries) // _SIZE_SAMPLE)]
    stream = iter(entries)
    sample = list(itertools.islice(stream, _SIZE_SAMPLE))
    return itertools.chain(sample, stream), sample
