"""The shards of a dataset's split, and the index of where each image's bytes lie in them."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tfnoise.data.dataset import INDEX_COLUMNS
from tfnoise.data.images import ResizeRule
from tfnoise.storage.records import FRAME_BEFORE, framed, serialise

SHARD_BYTES = 64 << 20  # a change to a source rewrites only the shards that it touches


class ByteRange(NamedTuple):
    """Of an image's bytes."""

    path: Path
    offset: int
    length: int


class ShardWriter:
    def __init__(self, folder: Path, name: str, rule: ResizeRule) -> None:
        self._folder, self._name, self._encoding = folder, name, b"jpeg" if rule.is_photo else b"raw"
        self._file: BinaryIO | None = None
        self._position = 0
        self.checksums: dict[Path, int] = {}

    def add(self, image_id: str, label: int, image: bytes, height: int, width: int) -> ByteRange:
        record = serialise(
            {
                "id": [image_id.encode()],
                "label": [label],
                "image": [image],
                "encoding": [self._encoding],
                "height": [height],
                "width": [width],
            }
        )
        if self._file is None or self._position > SHARD_BYTES:
            self.close()
            self._path = self._folder / f"{self._name}-{len(self.checksums):05d}"
            self._file, self._position, self.checksums[self._path] = self._path.open("wb"), 0, 0
        offset, frame = self._position + FRAME_BEFORE + record.index(image), framed(record)
        self._position += self._file.write(frame)
        self.checksums[self._path] = zlib.crc32(frame, self.checksums[self._path])
        return ByteRange(self._path, offset, len(image))

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def read_places(places: Iterable[ByteRange]) -> Iterator[bytes]:
    for path, some in itertools.groupby(places, lambda place: place.path):
        with path.open("rb", buffering=0) as file:
            for place in some:
                file.seek(place.offset)
                yield file.read(place.length)


def write_index(path: Path, ids: Sequence[str], rows: Sequence[Sequence[int]]) -> None:
    """`rows` are in the order of `INDEX_COLUMNS`."""
    columns = dict(zip(INDEX_COLUMNS, np.array(rows, np.int64).reshape(-1, len(INDEX_COLUMNS)).T, strict=True))
    np.savez_compressed(path, allow_pickle=False, ids=np.frombuffer("\0".join(ids).encode(), np.uint8), **columns)
