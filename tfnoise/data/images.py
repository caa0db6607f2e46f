"""From an image file to the RGB pixels that a viewer shows, at a network's size. Baking and `predict` share this."""

import functools
import io
import warnings
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from tfnoise.data.duplicates import tiny

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is checked instead

MAX_PIXELS = 120_000_000
EXTENSIONS = frozenset(
    f".{extension}" for extension in "avif bmp gif heic heif jfif jpe jpeg jpg pgm png ppm tif tiff webp".split()
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM")
_TURNS = dict(
    enumerate("FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90".split(), start=2)
)  # by EXIF orientation; Pillow's `exif_transpose` also rewrites the metadata, and fails where that is odd
_LARGEST_THUMBNAIL = 96
_PHOTO_SIDE, _PHOTO_CROP = 224, 0.875
_MAX_ASPECT = 4
# JPEG's own downscaling is coarse, so leave the last stretch to a proper filter.
_DRAFT_MARGIN = 1.4


class BadImage(ValueError):
    """A file that cannot be read as an image."""


@dataclass(frozen=True)
class ResizeRule:
    """Scale an image, keeping its shape, until it covers `height / crop_fraction` by `width / crop_fraction`;
    then keep the central `height` by `width`."""

    height: int
    width: int
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    # How many of the bits of a deep grey image are in use. It is no part of the text that fingerprints are made from.
    bits: int | None = field(default=None, repr=False, compare=False)
    whole: bool | None = field(default=None, repr=False)  # stretch the image to the size, in place of cropping it

    @classmethod
    def square(cls, side: int) -> ResizeRule:
        return cls(side, side, _PHOTO_CROP if side > _LARGEST_THUMBNAIL else 1.0)

    @classmethod
    def suiting(cls, sizes: list[tuple[int, int]], smallest: int) -> ResizeRule:
        """The rule for images of these (width, height): thumbnails keep their usual size, photos become squares."""
        width, height = (max(smallest, int(side)) for side in np.percentile(sizes, 50, axis=0, method="higher"))
        shorter = min(width, height)
        side = min(_PHOTO_SIDE, round(shorter * _PHOTO_CROP))
        if side > _LARGEST_THUMBNAIL:
            return cls.square(side)
        return cls(min(height, _MAX_ASPECT * shorter), min(width, _MAX_ASPECT * shorter))

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def is_photo(self) -> bool:
        """Photos are stored as JPEG with a margin for cropping; thumbnails as raw pixels."""
        return self.crop_fraction < 1

    @property
    def cover(self) -> tuple[int, int]:
        return int(self.width / self.crop_fraction + 1e-6), int(self.height / self.crop_fraction + 1e-6)

    def scale(self, image: Image.Image) -> Image.Image:
        """Rounds as torchvision's `Resize` does, so that imported weights see the pixels that they were scored on."""
        width, height = self.cover
        if image.width * height > image.height * width:
            size = (image.width * height // image.height, height)
        else:
            size = (width, image.height * width // image.width)
        # Only the middle of a panorama or a one-pixel strip is kept: scaled whole, it could fill the memory.
        kept = (min(size[0], _MAX_ASPECT * width), min(size[1], _MAX_ASPECT * height))
        left, top = image.width * (1 - kept[0] / size[0]) / 2, image.height * (1 - kept[1] / size[1]) / 2
        box = (left, top, image.width - left, image.height - top)
        return image.resize(
            (self.width, self.height) if self.whole else kept, Image.Resampling[self.interpolation.upper()], box
        )

    def crop(self, scaled: Image.Image) -> np.ndarray:
        top, left = round((scaled.height - self.height) / 2), round((scaled.width - self.width) / 2)
        return np.asarray(scaled)[top : top + self.height, left : left + self.width]


def open_image(file: BinaryIO) -> Image.Image:
    """Reads the header only. The content decides the format, not the name."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise BadImage(too_large) from error
    except Image.UnidentifiedImageError as error:
        raise BadImage("empty, or not an image") from error
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage(f"damaged ({error})") from error
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(too_large)
    return image


class Views(NamedTuple):
    scaled: Image.Image  # by a rule, but not yet cropped
    tiny: Image.Image  # the whole image, the same whatever the rule


def view(image: Image.Image, rule: ResizeRule) -> Views:
    """An opened image upright, opaque and in sRGB."""
    try:
        side = round(max(rule.cover) * _DRAFT_MARGIN)
        _, box = image.draft(None, (side, side)) or (None, None)  # a draft's last row and column are partly padding
        image.load()
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage(f"damaged or cut off ({error})") from error
    profile, turn = image.info.get("icc_profile"), _TURNS.get(_orientation(image))
    image = _eight_bit(image, rule.bits)
    if image.has_transparency_data:
        image = on_white(image)
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    small = tiny(image, box)
    if turn:
        image, small = (one.transpose(Image.Transpose[turn]) for one in (image, small))
    transform = _to_srgb(profile, image.mode) if profile else None
    return Views(*(transform.apply(one) if transform else one.convert("RGB") for one in (rule.scale(image), small)))


def on_white(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(width, height) as a viewer shows an opened image. Pillow turns a TIFF by itself."""
    is_turned = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if is_turned else image.size


def brightest(image: Image.Image) -> float | None:
    """The largest value of an image with more than eight bits."""
    return float(np.nan_to_num(np.asarray(image)).max()) if _is_deep(image) else None


def bits_for(value: float) -> int:
    """The fewest that hold it, of the depths that cameras and scanners have. One bit stands for 0 to 1."""
    return next((bits for bits in (1, 8, 10, 12, 14) if value <= 2**bits - 1), 16)


def is_plain_jpeg(image: Image.Image) -> bool:
    """Whether any JPEG decoder shows this opened file as `view` does."""
    upright = image.format == "JPEG" and not has_turn(image)
    return upright and image.mode in ("RGB", "L") and not image.info.get("icc_profile")


def has_turn(image: Image.Image) -> bool:
    """Whether its EXIF orientation turns or mirrors it."""
    return _orientation(image) in _TURNS


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a picture with damaged metadata as it is
        return 1


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _eight_bit(image: Image.Image, bits: int | None) -> Image.Image:
    """Pillow's own conversion clips deep greys to white."""
    if not _is_deep(image):
        return image
    values = np.asarray(image)
    is_float = image.mode == "F"
    white = 1 if is_float and values.max() <= 1 else 2 ** (bits or (8 if is_float else 16)) - 1
    grey = np.nan_to_num(values.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


@functools.lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers also pass over a profile that is broken or meant for another mode
        return None
