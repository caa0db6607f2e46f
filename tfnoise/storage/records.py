"""TFRecord files of `tf.train.Example`. They are made without TensorFlow, which takes longer to load than a bake."""

import functools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tfnoise.runtime.errors import Damaged
from tfnoise.storage.files import from_json, staged, to_json

ExampleFields = Mapping[str, Sequence[bytes] | Sequence[int]]

FRAME_BEFORE, FRAME_AFTER = 12, 4  # a length and its CRC come before each record, and a CRC after it
# The parts of TensorFlow's example.proto and feature.proto that are used here.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "Integers" field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Integers" oneof_index: 0 } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "feature" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


@functools.cache
def _example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def serialise(features: ExampleFields) -> bytes:
    example = _example_class()()
    for name, values in (item for item in features.items() if item[1]):
        feature = example.features.feature.add(key=name).value
        (feature.bytes_list if isinstance(values[0], bytes) else feature.int64_list).value.extend(values)
    return example.SerializeToString()


def framed(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return b"".join([length, _masked_crc(length), record, _masked_crc(record)])


def write_records(path: Path, about: dict[str, Any], records: Iterable[ExampleFields]) -> None:
    """A small file of records. The first also carries `about`, and a count that gives away a file cut short."""
    first, *rest = records
    header = to_json({**about, "records": 1 + len(rest)}).encode()
    with staged(path) as stage, stage.open("wb") as file:
        file.writelines(framed(serialise(features)) for features in ({**first, "about": [header]}, *rest))


def read_records(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The inverse of `write_records`."""
    damaged = Damaged(f"{path} is damaged. Delete it and make it again.")
    records = [
        {entry.key: getattr(entry.value, entry.value.WhichOneof("kind")).value for entry in example.features.feature}
        for example in map(_example_class().FromString, _unframed(path.read_bytes(), damaged))
    ]
    if not records or "about" not in records[0]:
        raise damaged
    about = from_json(records[0].pop("about")[0], path)
    if about.pop("records") != len(records):
        raise damaged
    return about, records


def _unframed(content: bytes, damaged: Damaged) -> Iterator[bytes]:
    start = 0
    while start < len(content):
        end = start + FRAME_BEFORE + int.from_bytes(content[start : start + 8], "little")
        record = content[start + FRAME_BEFORE : end]
        if framed(record) != content[start : end + FRAME_AFTER]:
            raise damaged
        yield record
        start = end + FRAME_AFTER


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
