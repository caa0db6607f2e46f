"""A dataset's images as its source holds them: whole, at their own size, and checked against what was baked."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfnoise.data.catalogue import own_origin
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.images import ResizeRule, open_image, upright_size, view
from tfnoise.data.sources import Located
from tfnoise.data.sources.entries import Content, Source, content_hash, open_content
from tfnoise.runtime.errors import UserError, listed


class Original(NamedTuple):
    place: int  # among the examples that were asked for
    content: bytes | np.ndarray  # a file, or [H, W, 3] pixels
    path: str | None  # if it is a file of its own


def origin_of(dataset: Dataset) -> Located:
    origin = own_origin(dataset)
    if origin is None:
        raise UserError(
            f"The original images of {dataset.name} are needed, but {dataset.source} is gone or cannot be read. "
            "If it was moved, give its new place as --source."
        )
    if not dataset.origins and origin.stamp != dataset.manifest["source"]["stamp"]:  # format 1 kept no hashes
        raise UserError(f"{dataset.source} has changed since version {dataset.version} was baked from it.")
    return origin


def read_originals(dataset: Dataset, examples: Examples, source: Source) -> Iterator[Original]:
    """In the source's order. Any that are gone or have changed are refused at the end, all at once."""
    waiting = {image: place for place, image in enumerate(examples.ids)}
    hashes = dataset.origins["hashes"][examples.row, 0].tolist() if dataset.origins else None
    for entry in source.entries:
        if entry.id in waiting and (content := _read(entry.content)) is not None:
            is_same = hashes is None or content_hash(content) == hashes[waiting[entry.id]]
            if is_same:
                yield Original(
                    waiting.pop(entry.id), content, entry.content if isinstance(entry.content, str) else None
                )
    if waiting:
        raise UserError(
            f"{len(waiting):,} images in {dataset.source} are gone or have changed since version {dataset.version} was "
            f"baked: {listed(waiting)}. Put them back, or use the source as it is now: {dataset.flags}."
        )


def as_shown(content: bytes | np.ndarray, bits: int | None) -> Image.Image:
    """At full size: upright, opaque and in 8-bit sRGB. `bits` is that of the dataset's rule."""
    if isinstance(content, np.ndarray):
        return Image.fromarray(content)
    width, height = upright_size(image := open_image(io.BytesIO(content)))
    return view(image, ResizeRule(height, width, bits=bits)).scaled


def _read(content: Content) -> bytes | np.ndarray | None:
    if isinstance(content, bytes | np.ndarray):
        return content
    try:
        with open_content(content) as file:
            return file.read()
    except FileNotFoundError:
        return None
