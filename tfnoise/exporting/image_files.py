"""What is written for an original image: its own bytes wherever they will do, and else a lossless PNG."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfnoise.data.images import has_turn, open_image
from tfnoise.data.originals import as_shown

# The first ending is the usual one. Both torchvision and Keras look for these, and for no others in common.
_LOADED = {"JPEG": (".jpg", ".jpeg"), "MPO": (".jpg", ".jpeg"), "PNG": (".png",), "BMP": (".bmp",)}
_OTHERS = {"HEIF": ".heic"}
_QUICKEST = 1  # zlib's level; the default takes three times as long, for files that are a tenth smaller


class ImageFile(NamedTuple):
    ending: str
    content: bytes
    is_converted: bool = False  # from a file in another format
    is_turned: bool = False  # by its EXIF orientation, which loaders ignore


def image_file(original: bytes | np.ndarray, ending: str, bits: int | None, for_loaders: bool) -> ImageFile:
    """`ending` is the original's own, if it has one. `for_loaders` allows only what torchvision and Keras both read."""
    if isinstance(original, np.ndarray):
        return ImageFile(".png", _png(original, bits))
    image = open_image(io.BytesIO(original))
    kind = image.format or ""
    if not for_loaders:
        usual = _LOADED[kind][0] if kind in _LOADED else _OTHERS.get(kind, f".{kind.lower()}")
        return ImageFile(ending or usual, original)
    if kind not in _LOADED or (kind == "BMP" and not _is_plain_bmp(image, original)):
        return ImageFile(".png", _png(original, bits), is_converted=True)
    ending = ending if ending.lower() in _LOADED[kind] else _LOADED[kind][0]
    # A PNG would have to be decoded to find its EXIF, and seldom has any.
    return ImageFile(ending, original, is_turned=kind != "PNG" and has_turn(image))


def _png(original: bytes | np.ndarray, bits: int | None) -> bytes:
    as_shown(original, bits).save(file := io.BytesIO(), "PNG", compress_level=_QUICKEST, icc_profile=None)
    return file.getvalue()


def _is_plain_bmp(image: Image.Image, content: bytes) -> bool:
    """TensorFlow ignores a palette, and refuses a file that holds anything after its rows of pixels."""
    start, row = int.from_bytes(content[10:14], "little"), (3 * image.width + 3) // 4 * 4
    return content[28:30] == b"\x18\0" and len(content) == start + row * image.height
