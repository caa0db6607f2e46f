"""Turns a source's images into the bytes that records hold, on every core."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import joblib
import numpy as np
from PIL import Image

from tfnoise.data.duplicates import signature
from tfnoise.data.images import BadImage, ResizeRule, brightest, is_plain_jpeg, open_image, upright_size, view
from tfnoise.data.sources.entries import Content, content_hash, open_content

_JPEG_QUALITY = 92
# Worker processes take half a second to start, and sending them work has a price for each parcel.
_FEW_THUMBNAILS = 2000
_THUMBNAILS_PER_TASK, _PHOTOS_PER_TASK = 256, 4


class Encoded(NamedTuple):
    image: bytes  # raw [height, width, 3] pixels, or a JPEG file
    height: int
    width: int
    signature: bytes
    file_hash: int
    image_hash: int
    area: int  # of the original
    brightest: float | None = None  # of an original with more than eight bits


class Unreadable(NamedTuple):
    problem: str


def image_size(content: Content) -> tuple[int, int] | None:
    """(width, height) from the header, or None for a bad file."""
    if isinstance(content, np.ndarray):
        return content.shape[1], content.shape[0]
    try:
        with open_content(content) as file:
            return upright_size(open_image(file))
    except BadImage, OSError:
        return None


def encode_all(contents: Iterable[Content], rule: ResizeRule, large: bool) -> Iterator[Encoded | Unreadable]:
    """In order. `large` says that the originals are photos. Only a few tasks are ever in flight."""
    is_light, contents = not large and not rule.is_photo, iter(contents)
    first = list(itertools.islice(contents, _FEW_THUMBNAILS if is_light else 1))
    contents = itertools.chain(first, contents)
    if not first or (is_light and (isinstance(first[0], np.ndarray) or len(first) < _FEW_THUMBNAILS)):
        yield from (encode(content, rule) for content in contents)
        return
    # Pillow lets other threads run while it works on a photo; on thumbnails most of the time is Python's own.
    per_task = _THUMBNAILS_PER_TASK if is_light else _PHOTOS_PER_TASK
    tasks = itertools.takewhile(len, (list(itertools.islice(contents, per_task)) for _ in itertools.count()))
    with joblib.Parallel(
        -1, prefer="processes" if is_light else "threads", return_as="generator", batch_size=1
    ) as pool:
        while window := list(itertools.islice(tasks, 32 * joblib.cpu_count())):
            for results in pool(joblib.delayed(_encode_task)(task, rule) for task in window):
                yield from results


def encode(content: Content, rule: ResizeRule) -> Encoded | Unreadable:
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content)
        return _encoded(_stored(rule.scale(image), rule), image, content_hash(content), image.width * image.height)
    try:
        with open_content(content) as file:
            original = open_image(file)
            size, is_plain = original.size, is_plain_jpeg(original)
            scaled, small = view(original, rule)
            file.seek(0)
            whole, peak = file.read(), brightest(original)
    except BadImage as error:
        return Unreadable(str(error))
    except OSError as error:
        return Unreadable(error.strerror or str(error))
    if rule.is_photo and is_plain and scaled.size == size and whole.endswith(b"\xff\xd9"):
        stored = whole, scaled.height, scaled.width  # a second encoding would only lose detail
    else:
        stored = _stored(scaled, rule)
    return _encoded(stored, small, content_hash(whole), size[0] * size[1])._replace(brightest=peak)


def decode(stored: bytes, rule: ResizeRule) -> Image.Image:
    """The inverse of `encode`, not yet cropped."""
    if rule.is_photo:
        return Image.open(io.BytesIO(stored)).convert("RGB")
    return Image.frombytes("RGB", (rule.width, rule.height), stored)


def _encode_task(contents: list[Content], rule: ResizeRule) -> list[Encoded | Unreadable]:
    return [encode(content, rule) for content in contents]


def _encoded(stored: tuple[bytes, int, int], whole: Image.Image, file_hash: int, area: int) -> Encoded:
    return Encoded(*stored, signature(whole), file_hash, content_hash(stored[0]), area)


def _stored(scaled: Image.Image, rule: ResizeRule) -> tuple[bytes, int, int]:
    if not rule.is_photo:
        return rule.crop(scaled).tobytes(), rule.height, rule.width
    file = io.BytesIO()
    scaled.save(file, "JPEG", quality=_JPEG_QUALITY, comment=b"")
    return file.getvalue(), scaled.height, scaled.width
