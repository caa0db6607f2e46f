"""Turns a source's entries into the bytes that records hold, on every core."""

import hashlib
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import joblib
import numpy as np
from PIL import Image

from tfnoise.data.duplicates import signature
from tfnoise.data.images import BadImage, ResizeRule, is_plain_jpeg, open_image, view
from tfnoise.data.sources.entries import Entry, open_content

_JPEG_QUALITY = 92
# Worker processes take half a second to start, and sending them work has a price for each parcel.
_FEW_THUMBNAILS = 2000
_THUMBNAILS_PER_TASK, _PHOTOS_PER_TASK = 256, 4


class Encoded(NamedTuple):
    id: str
    label: int
    split: str | None
    image: bytes  # raw [height, width, 3] pixels, or a JPEG file
    height: int
    width: int
    signature: bytes = b""  # the rest is known for images that come from files
    content_hash: str = ""
    original_pixels: int = 0


class Unreadable(NamedTuple):
    id: str
    problem: str


def image_size(entry: Entry) -> tuple[int, int] | None:
    """(width, height) from the header, or None for a bad file."""
    if isinstance(entry.content, np.ndarray):
        return entry.content.shape[1], entry.content.shape[0]
    try:
        with open_content(entry.content) as file:
            return open_image(file).size
    except (BadImage, OSError):
        return None


def encode_all(
    entries: Iterable[Entry], rule: ResizeRule, count: int | None, large: bool
) -> Iterator[Encoded | Unreadable]:
    """In order. `large` says that the originals are photos. Only a few tasks are ever in flight."""
    entries = iter(entries)
    first = list(itertools.islice(entries, 1))
    entries = itertools.chain(first, entries)
    is_light = not large and not rule.is_photo
    if is_light and (isinstance(first[0].content, np.ndarray) or (count or _FEW_THUMBNAILS) < _FEW_THUMBNAILS):
        yield from (_encode(entry, rule) for entry in entries)
        return
    # Pillow lets other threads run while it works on a photo; on thumbnails most of the time is Python's own.
    per_task = _THUMBNAILS_PER_TASK if is_light else _PHOTOS_PER_TASK
    tasks = iter(lambda: list(itertools.islice(entries, per_task)), [])
    with joblib.Parallel(
        -1, prefer="processes" if is_light else "threads", return_as="generator", batch_size=1
    ) as pool:
        while window := list(itertools.islice(tasks, 32 * joblib.cpu_count())):
            for results in pool(joblib.delayed(_encode_task)(task, rule) for task in window):
                yield from results


def _encode_task(entries: list[Entry], rule: ResizeRule) -> list[Encoded | Unreadable]:
    return [_encode(entry, rule) for entry in entries]


def _encode(entry: Entry, rule: ResizeRule) -> Encoded | Unreadable:
    known = entry.id, entry.label, entry.split
    if isinstance(entry.content, np.ndarray):
        if not rule.is_photo and entry.content.shape[:2] == (rule.height, rule.width):
            return Encoded(*known, entry.content.tobytes(), rule.height, rule.width)
        return Encoded(*known, *_stored(rule.scale(Image.fromarray(entry.content)), rule))
    try:
        with open_content(entry.content) as file:
            original = open_image(file)
            size, is_plain = original.size, is_plain_jpeg(original)
            scaled = view(original, rule)
            file.seek(0)
            content = file.read()
    except BadImage as error:
        return Unreadable(entry.id, str(error))
    except OSError as error:
        return Unreadable(entry.id, error.strerror or str(error))
    if rule.is_photo and is_plain and scaled.size == size and content.endswith(b"\xff\xd9"):
        stored = content, scaled.height, scaled.width  # a second encoding would only lose detail
    else:
        stored = _stored(scaled, rule)
    return Encoded(*known, *stored, signature(scaled), hashlib.sha256(content).hexdigest()[:16], size[0] * size[1])


def _stored(scaled: Image.Image, rule: ResizeRule) -> tuple[bytes, int, int]:
    if not rule.is_photo:
        return rule.crop(scaled).tobytes(), rule.height, rule.width
    file = io.BytesIO()
    scaled.save(file, "JPEG", quality=_JPEG_QUALITY, comment=b"")
    return file.getvalue(), scaled.height, scaled.width
