"""Convolution in whichever equal form is fastest for its shape. Every form takes the same kernel."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from tfnoise.models.gpus import on_cpu
from tfnoise.models.processor import HAS_NARROW_VECTORS
from tfnoise.runtime.backend import tf

# Winograd's interpolation points by tile size. These round less than the usual 0, ±1, ±2.
_POINTS = {3: (0, 1, -1, 0.5), 4: (0, 0.75, -0.75, 1.5, -1.5)}

_are_weights_fixed = ContextVar("weights are fixed", default=False)
_is_plain = ContextVar("layers are plain", default=False)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """A function traced in this block folds and transforms its kernels once, and so misses later changes to them."""
    token = _are_weights_fixed.set(True)
    try:
        yield
    finally:
        _are_weights_fixed.reset(token)


@contextmanager
def plain_forms() -> Iterator[None]:
    """A function traced in this block has each layer's textbook form, whatever the processor: the form to export."""
    token = _is_plain.set(True)
    try:
        yield
    finally:
        _is_plain.reset(token)


def is_plain() -> bool:
    return _is_plain.get()


def weight_work() -> AbstractContextManager:
    """Around work that depends on weights alone."""
    return tf.init_scope() if _are_weights_fixed.get() else nullcontext()


def never_alone[T](network: Callable[[tf.Tensor], T], batch: tf.Tensor) -> T:
    """`network(batch)`, with a lone example doubled: under AVX2, oneDNN is 150 times slower on one than on two."""
    if is_plain() or batch.shape[0] not in (None, 1):
        return network(batch)
    count = batch.shape[0] or tf.shape(batch)[0]
    twin = batch if batch.shape[0] else batch[: tf.maximum(0, 2 - count)]
    return tf.nest.map_structure(lambda values: values[:count], network(tf.concat([batch, twin], 0)))


def convolve(images: tf.Tensor, kernel: tf.Tensor, stride: int = 1) -> tf.Tensor:
    """[N, H, W, C] with an odd [k, k, C, K] kernel, padded with zeros on both sides as PyTorch pads."""
    _, height, width, channels = images.shape
    size = kernel.shape[0]
    if size == 3 and stride == 1 and on_cpu() and not is_plain():  # cuDNN chooses its own algorithms
        # Without AVX-512, arithmetic is dearer than memory traffic.
        by_axis = HAS_NARROW_VECTORS and images.dtype == tf.float32 and min(height, width) > 4
        if _suits_winograd(height * width, channels, kernel.shape[3], by_axis):
            return winograd(images, kernel, by_axis)
    if stride == 1:
        return tf.nn.conv2d(images, kernel, 1, "SAME")
    if size == 1 and channels < 8 and not is_plain():  # under AVX2, oneDNN's kernel gradient for this case is wrong
        return convolve(images[:, ::stride, ::stride], kernel)
    margin = [size // 2] * 2
    return tf.nn.conv2d(
        tf.pad(images, [[0, 0], margin, margin, [0, 0]]) if size > 1 else images, kernel, stride, "VALID"
    )


def _suits_winograd(positions: int, channels: int, filters: int, by_axis: bool) -> bool:
    """The transforms grow with the map and the sum of the widths, and the saving with the widths' product."""
    if by_axis:
        return positions <= 256 and channels * filters / (channels + filters) >= max(24, 2 * positions**0.5)
    return positions <= 4 or (min(channels, filters) >= 64 and positions <= 64)


def winograd(images: tf.Tensor, kernel: tf.Tensor, by_axis: bool = False) -> tf.Tensor:
    """A 3×3 convolution of a small map as a few matrix products, with about a quarter of the multiplications.

    Lavin and Gray (2016), with each transform applied to the whole map at once, or else `by_axis`, which takes less
    arithmetic and more memory traffic. It also avoids oneDNN's filter gradient, which on such maps runs at a fraction
    of the machine's speed.
    """
    _, height, width, channels = images.shape
    filters = kernel.shape[3]
    rows, columns = _axis(height), _axis(width)
    points = len(rows.kernel) * len(columns.kernel)
    with weight_work():
        weights = tf.reshape(_mixed(np.kron(rows.kernel, columns.kernel), kernel), [points, channels, filters])
    values = tf.transpose(images, [1, 2, 0, 3])
    if by_axis:
        same_tile = np.eye(rows.into.shape[1])
        into = np.einsum("ts,buw->btusw", same_tile, columns.into).reshape(-1, len(same_tile) * width)
        back = np.einsum("ts,wbu->swbtu", same_tile, columns.back).reshape(len(same_tile) * width, -1)
        values = _mixed(into, _mixed(rows.into.reshape(-1, height), values), len(rows.kernel))
        values = tf.reshape(values, [points, -1, channels]) @ weights
        values = _mixed(rows.back.reshape(height, -1), _mixed(back, values, len(rows.kernel)))
    else:
        into = np.einsum("ath,buw->abtuhw", rows.into, columns.into).reshape(-1, height * width)
        back = np.einsum("hat,wbu->hwabtu", rows.back, columns.back).reshape(height * width, -1)
        values = _mixed(back, tf.reshape(_mixed(into, values), [points, -1, channels]) @ weights)
    return tf.transpose(tf.reshape(values, [height, width, -1, filters]), [2, 0, 1, 3])


def _mixed(matrix: np.ndarray, values: tf.Tensor, parts: int = 1) -> tf.Tensor:
    """The matrix times each part. Even one part is a batch: under AVX2, the plain product is three times slower."""
    return tf.constant(matrix[None], values.dtype) @ tf.reshape(values, [parts, matrix.shape[1], -1])


class _Axis(NamedTuple):
    """`back · ((kernel · w) * (into · x))` is the padded correlation of a line x with three taps w."""

    into: np.ndarray  # [points, tiles, length]
    kernel: np.ndarray  # [points, 3]
    back: np.ndarray  # [length, points, tiles]


@functools.cache
def _axis(length: int) -> _Axis:
    if length == 1:
        return _Axis(np.ones((1, 1, 1)), np.array([[0, 1, 0]]), np.ones((1, 1, 1)))
    if length == 2:  # Karatsuba's three products
        into, back = np.array([[1, 1], [0, 1], [1, 0]]), np.array([[1, 1, 0], [1, 0, 1]])
        return _Axis(into[:, None], np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]]), back[..., None])
    tile = 3 if length in (3, 5, 6) else 4
    tiles, points = -(-length // tile), tile + 2

    def evaluate(terms: int) -> np.ndarray:
        """A polynomial's values at the points and at infinity."""
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    interpolate = np.linalg.inv(evaluate(points)).T
    scale = np.abs(interpolate).max(axis=1, keepdims=True)
    into, back = np.zeros((points, tiles, tiles * tile + 2)), np.zeros((tiles * tile, points, tiles))
    for index, start in enumerate(range(0, length, tile)):
        into[:, index, start : start + points] = interpolate / scale
        back[start : start + tile, :, index] = evaluate(tile).T
    return _Axis(into[..., 1 : length + 1], evaluate(3) * scale, back[:length])


def upsample(maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """The transposed convolution that `upsample_in_phases` computes, of a map in the usual layout."""
    _, height, width, _ = maps.shape
    with weight_work():
        filters_first = tf.transpose(kernel, [0, 1, 3, 2])
    return tf.nn.conv2d_transpose(maps, filters_first, [tf.shape(maps)[0], 2 * height, 2 * width, kernel.shape[3]], 2)


def upsample_in_phases(phases: tf.Tensor, kernel: tf.Tensor, factor: int) -> tf.Tensor:
    """A transposed convolution (4×4 `kernel` as [4, 4, C, K], stride 2, padding 1) of a map held in phases.

    A map of side `factor * n` is held as [N, n, n, factor² C], the layout of `space_to_depth`. On that layout
    the layer is a 3×3 convolution with many channels, which CPUs run far faster than a large map with few.
    The result has twice the `factor`.
    """
    channels, filters = kernel.shape[2:]
    cell, inner, outer = np.ix_(range(-1, 2), range(factor), range(2 * factor))
    tap = outer + 1 - 2 * (cell * factor + inner)
    picks = (tap[..., None] == np.arange(4)).astype(np.float32)  # [cell, inner phase, outer phase, tap]
    spread = np.einsum("aipt,bjqu->abijpqtu", picks, picks).reshape(-1, 16)
    with weight_work():
        wide = tf.constant(spread, kernel.dtype) @ tf.reshape(kernel, [16, -1])
        wide = tf.transpose(tf.reshape(wide, [9 * factor**2, 4 * factor**2, channels, filters]), [0, 2, 1, 3])
        wide = tf.reshape(wide, [3, 3, factor**2 * channels, 4 * factor**2 * filters])
    return convolve(phases, wide)


def from_phases(phases: tf.Tensor, factor: int) -> tf.Tensor:
    """`depth_to_space`, whose own kernel is several times slower on few channels."""
    _, height, width, depth = phases.shape
    rows = tf.transpose(tf.reshape(phases, [-1, width, factor, depth // factor]), [0, 2, 1, 3])
    return tf.reshape(rows, [-1, factor * height, factor * width, depth // factor**2])
