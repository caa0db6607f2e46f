"""A dataset's pictures as a browser can show them: whole, where a network sees only the middle."""

import functools
import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tfnoise.data.dataset import Dataset
from tfnoise.data.encoding import decode
from tfnoise.data.images import ResizeRule, brightest, open_image, upright_size, view
from tfnoise.data.originals import as_shown, origin_of
from tfnoise.data.sources.entries import content_hash
from tfnoise.runtime.errors import UserError
from tfnoise.storage import tables

SMALL, LARGE = 320, 1280  # the longer side, in pixels
_IN_BROWSERS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
_LARGEST_PNG, _JPEG_QUALITY = 96 * 96, 75


class Preview(NamedTuple):
    content: bytes
    kind: str  # as in image/KIND


class Previews:
    """Rows are those of `dataset.examples`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, examples = dataset, dataset.examples
        stored = examples.height * examples.width
        self.areas = dataset.origins["areas"] if dataset.origins else stored  # of the originals, in pixels
        self.is_reduced = self.areas > stored
        self._may_be_cropped = (self.areas != stored) & (not dataset.rule.is_photo)

    def small(self, row: int, side: int | None = None) -> Preview:
        """Without `side`, a photo is given as it is stored, which costs nothing."""
        if self._may_be_cropped[row] and (whole := self.scaled(row, side or SMALL)):
            return whole
        (stored,), rule = self._dataset.examples[row : row + 1].stored(), self._dataset.rule
        if rule.is_photo and not side:
            return Preview(stored, "jpeg")
        (image := decode(stored, rule)).thumbnail((side or SMALL,) * 2, Image.Resampling.BILINEAR)
        return _encoded(image)

    def scaled(self, row: int, side: int) -> Preview | None:
        """The original, at most that large. None if it is not at hand."""
        if (content := self._file(row)) is None:
            return None
        size = upright_size(image := open_image(io.BytesIO(content)))
        width, height = (max(1, round(one * min(1, side / max(size)))) for one in size)
        return _encoded(view(image, ResizeRule(height, width, bits=self._dataset.rule.bits)).scaled)

    def original(self, row: int) -> Preview | None:
        """The file itself, or all its pixels if browsers would show it wrongly or not at all."""
        if (content := self._file(row)) is None:
            return None
        image = open_image(io.BytesIO(content))
        if image.format in _IN_BROWSERS and image.mode != "CMYK" and brightest(image) is None:
            return Preview(content, image.format.lower())
        as_shown(content, self._dataset.rule.bits).save(file := io.BytesIO(), "png", compress_level=1)
        return Preview(file.getvalue(), "png")

    def list_originals(self) -> dict[str, str]:
        """Each id's file. The source is read the first time."""
        return self._paths

    def _file(self, row: int) -> bytes | None:
        """Only while it holds the picture that was baked."""
        with suppress(KeyError, OSError):
            content = Path(self._paths[self._dataset.examples.ids[row]]).read_bytes()
            if content_hash(content) == int(self._dataset.pictures.hashes[row, 0]):
                return content
        return None

    @functools.cached_property
    def _paths(self) -> dict[str, str]:
        """Of a source that lists files. An archive or a table of pixels would have to be unpacked for one picture."""
        source = Path(self._dataset.source)
        with suppress(UserError):
            if source.is_dir() or source.name.lower().endswith(tables.EXTENSIONS):
                entries = origin_of(self._dataset).read(source).entries
                listed = entries if isinstance(entries, list) else []
                return {entry.id: entry.content for entry in listed if isinstance(entry.content, str)}
        return {}


def _encoded(image: Image.Image) -> Preview:
    kind = "png" if image.width * image.height <= _LARGEST_PNG else "jpeg"
    image.save(file := io.BytesIO(), kind, quality=_JPEG_QUALITY)
    return Preview(file.getvalue(), kind)
