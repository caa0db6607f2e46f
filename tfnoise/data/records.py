"""TFRecord files of `tf.train.Example`, and the shards and index of a dataset's split."""

import array
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np

from tfnoise.data.encoding import Encoded
from tfnoise.runtime.errors import UserError
from tfnoise.storage.files import from_json, staged, to_json

Features = Mapping[str, Sequence[bytes] | Sequence[int] | Sequence[float]]

INDEX_COLUMNS = ("label", "shard", "offset", "length", "height", "width")
_SHARD_BYTES = 256 << 20
_FRAME_BEFORE, _FRAME_AFTER = 12, 4  # TFRecord puts a length and its CRC before each record, and a CRC after it


@functools.cache
def _tf() -> Any:
    """Imported on first use: reading images goes by the index, and need not wait for TensorFlow."""
    from tfnoise.runtime.backend import tf

    return tf


def serialise(features: Features) -> bytes:
    example = _tf().train.Example()
    for name, values in features.items():
        kind = (
            "bytes_list"
            if isinstance(values[0], bytes)
            else "int64_list"
            if isinstance(values[0], int)
            else "float_list"
        )
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString(deterministic=True)


@contextmanager
def _as_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _tf().errors.OpError as error:
        raise OSError(f"Could not write {path}: {error.message.splitlines()[0]}") from error


def write_records(path: Path, about: dict[str, Any], records: Iterable[Features]) -> None:
    """A small file of records. The first also carries `about`, and a count that gives away a file cut short."""
    first, *rest = records
    header = to_json({**about, "records": 1 + len(rest)}).encode()
    with staged(path) as stage, _as_os_errors(path), _tf().io.TFRecordWriter(str(stage)) as writer:
        for features in ({**first, "about": [header]}, *rest):
            writer.write(serialise(features))


def read_records(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The inverse of `write_records`."""
    damaged = UserError(f"{path} is damaged. Delete it and make it again.")
    try:
        examples = [_tf().train.Example.FromString(record.numpy()) for record in _tf().data.TFRecordDataset(str(path))]
    except _tf().errors.DataLossError as error:
        raise damaged from error
    records = [
        {name: getattr(feature, feature.WhichOneof("kind")).value for name, feature in example.features.feature.items()}
        for example in examples
    ]
    if not records or "about" not in records[0]:
        raise damaged
    about = from_json(records[0].pop("about")[0], path)
    if about.pop("records") != len(records):
        raise damaged
    return about, records


class ShardWriter:
    """Writes one split: its shards, and an index of where each image's bytes lie in them."""

    def __init__(self, folder: Path, split: str, encoding: str) -> None:
        self.shards: list[Path] = []
        self.ids: list[str] = []
        self._folder, self._split, self._encoding = folder, split, encoding.encode()
        self._index = array.array("q")
        self._writer: Any = None
        self._position = 0

    def add(self, example: Encoded) -> None:
        record = serialise(
            {
                "id": [example.id.encode()],
                "label": [example.label],
                "image": [example.image],
                "encoding": [self._encoding],
                "height": [example.height],
                "width": [example.width],
            }
        )
        with _as_os_errors(self._folder):
            if self._writer is None or self._position > _SHARD_BYTES:
                self._close_shard()
                self.shards.append(self._folder / f"{self._split}-{len(self.shards):05d}.tfrecord")
                self._writer, self._position = _tf().io.TFRecordWriter(str(self.shards[-1])), 0
            self._writer.write(record)
        offset = self._position + _FRAME_BEFORE + record.index(example.image)
        self._position += _FRAME_BEFORE + len(record) + _FRAME_AFTER
        self.ids.append(example.id)
        row = example.label, len(self.shards) - 1, offset, len(example.image), example.height, example.width
        self._index.extend(row)

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with _as_os_errors(self._folder):
            self._close_shard()
        if error is None:
            columns = dict(zip(INDEX_COLUMNS, np.array(self._index).reshape(-1, len(INDEX_COLUMNS)).T, strict=True))
            ids = np.frombuffer("\0".join(self.ids).encode(), np.uint8)
            np.savez_compressed(self._folder / f"{self._split}-index.npz", allow_pickle=False, ids=ids, **columns)

    def _close_shard(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
