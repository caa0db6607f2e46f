"""Near copies: one picture cropped, mirrored, recoloured, resized or saved again.

Features only propose pairs, as two photos of one thing are as close there as two copies of one photo. Each pair is
aligned, first by trying a grid of crops and then by Gauss-Newton steps, and scored by how well its fine detail agrees.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tfnoise.checks.neighbours import Neighbours, _on_every_core, nearest, top_matches, unit_length

_MARGIN = 0.1  # of each side; frames and captions lie there, and two crops need not share it
_MIDDLE = np.array([_MARGIN, 1 - _MARGIN], np.float32)
_INSETS = 0.03 + 0.07 * np.arange(7)
# Where, along one axis of a picture, the middle of its copy may lie.
_SPANS = np.array([(a, 1 - b) for a in _INSETS for b in _INSETS if a + b < 0.5], np.float32)
_WAVES = 7  # along each axis of a sketch
_PROPOSED, _PROPOSED_BY_PIXELS, _ALIGNED = 10, 4, 3  # for each picture
_PRODUCTS = 6e8  # that the search by pixels may take
_LEAST_SKETCH = 0.7
_GRIDS = ((12, 2, 0.7), (24, 2, 0.5), (48, 1, 0))  # samples a side, steps, and the least score that goes on
_NOISE = 1.0  # grey levels
_LEAST_SCORE = 0.93
_AT_ONCE = 64


class Copies(NamedTuple):
    group: np.ndarray  # [N]: 0, or a number from 1
    score: np.ndarray  # [N]: of the best match, up to 1


class _Matches(NamedTuple):
    """The middle of the picture `part`, perhaps mirrored, is seen in a box of the picture `whole`."""

    whole: np.ndarray
    part: np.ndarray
    is_mirrored: np.ndarray
    box: np.ndarray  # [P, 2, 2]: top and bottom, left and right, as shares of the side
    score: np.ndarray

    def only(self, rows: np.ndarray | slice) -> "_Matches":
        return _Matches(*(column[rows] for column in self))


def find_copies(
    thumbnails: np.ndarray,
    neighbours: Neighbours | None = None,
    *,
    known: np.ndarray | None = None,
    ignored: np.ndarray | None = None,
    sides: np.ndarray | None = None,
) -> Copies:
    """`thumbnails` are [N, S, S] grey levels from 0 to 255."""
    count = len(thumbnails)
    known = np.arange(count) if known is None else known
    ignored = np.zeros(count, bool) if ignored is None else ignored
    matches = _match(thumbnails, neighbours, known, ignored)
    score = np.zeros(count, np.float32)
    for ends in (matches.whole, matches.part):
        np.maximum.at(score, known[ends], matches.score)
    score = np.where(np.bincount(known)[known] > 1, 1, score[known])
    matches = matches.only(matches.score >= _LEAST_SCORE)
    graph = coo_array((matches.score, (known[matches.whole], known[matches.part])), shape=(count, count))
    groups = connected_components(graph, directed=False)[1][known]
    return Copies(_numbered(groups, score, np.zeros((0, count)) if sides is None else sides), score)


def _match(thumbnails: np.ndarray, neighbours: Neighbours | None, known: np.ndarray, ignored: np.ndarray) -> _Matches:
    sketches = _sketches(thumbnails, _MIDDLE, _MIDDLE)
    proposed = [] if neighbours is None else [neighbours.rows[:, :_PROPOSED]]
    if neighbours is None or len(thumbnails) ** 2 < _PRODUCTS:
        proposed.append(_propose(thumbnails, sketches))
    matches = _search(thumbnails, sketches, np.hstack(proposed))
    is_new = (known[matches.whole] != known[matches.part]) & ~ignored[matches.whole] & ~ignored[matches.part]
    matches = _shortlist(matches.only(is_new & (matches.score >= _LEAST_SKETCH)))
    for samples, steps, least in _GRIDS:
        if samples <= max(thumbnails.shape[1], 24) and len(matches.score):
            size = _AT_ONCE * (48 // samples) ** 2
            parts = _on_every_core(
                lambda start: _align(thumbnails, matches.only(slice(start, start + size)), samples, steps),  # noqa: B023
                range(0, len(matches.score), size),
            )
            matches = _Matches(*map(np.concatenate, zip(*parts, strict=True)))
            matches = matches.only(matches.score >= least)
    return matches


def _cosines(spans: np.ndarray, side: int) -> np.ndarray:
    """[..., _WAVES, side]: takes a row of pixels to the cosine transform of each of its `spans`."""
    start, end = spans[..., :1, None], spans[..., 1:, None]
    edges = ((np.arange(side + 1) / side - start) / (end - start)).clip(0, 1)
    waves = np.arange(_WAVES)[:, None]
    return (np.diff(edges * np.sinc(waves * edges)) * np.where(waves, 2**0.5, 1)).astype(np.float32)


# Photos have less of each finer wave. Weighted so, all count alike, and brightness not at all.
_WEIGHTS = np.hypot(*np.indices((_WAVES, _WAVES), np.float32)).ravel()
_MIRROR = np.tile((-1) ** np.arange(_WAVES), _WAVES).astype(np.float32)


def _sketches(thumbnails: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[N, _WAVES²] of unit length: the coarse shapes within one box."""
    down, across = (_cosines(span, thumbnails.shape[1]) for span in (rows, columns))
    waves = [down @ thumbnails[start : start + 1024] @ across.T for start in range(0, len(thumbnails), 1024)]
    return unit_length(np.concatenate(waves).reshape(len(thumbnails), -1) * _WEIGHTS)


def _propose(thumbnails: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """[N, k]: the pictures whose sketches best fit each picture, or a crop of it if there is time for those."""
    count = len(sketches)
    boxes = [
        (size * _MIDDLE + top, size * _MIDDLE + left)
        for size, places in ((0.9, 2), (0.8, 3), (0.7, 4))
        for top in np.linspace(0, 1 - size, places)
        for left in np.linspace(0, 1 - size, places)
    ][: int(_PRODUCTS / 2 / count**2)]
    if not boxes:
        return nearest(np.where(_MIRROR < 0, np.abs(sketches), sketches), _PROPOSED_BY_PIXELS).rows
    keys = np.vstack([sketches, sketches * _MIRROR])
    found = [top_matches(sketches, keys, min(_PROPOSED_BY_PIXELS + 2, len(keys)))]
    found += [top_matches(_sketches(thumbnails, *box), keys, 1) for box in boxes]
    rows, fits = map(np.hstack, zip(*found, strict=True))
    rows %= count
    is_repeat = np.triu(rows[:, :, None] == rows[:, None], 1) | np.tril(rows[:, :, None] == rows[:, None], -1)
    is_beaten = (is_repeat & (fits[:, :, None] < fits[:, None])).any(axis=2)
    fits[is_beaten | (rows == np.arange(count)[:, None])] = -1
    return np.take_along_axis(rows, np.argsort(-fits)[:, :_PROPOSED_BY_PIXELS], 1)


def _search(thumbnails: np.ndarray, sketches: np.ndarray, proposed: np.ndarray) -> _Matches:
    """For each picture and each of those proposed for it, the box and the mirroring that fit best."""
    side, spans, each = thumbnails.shape[1], len(_SPANS), proposed.shape[1]
    cosines = _cosines(_SPANS, side)
    down, across = cosines.reshape(-1, side), cosines.transpose(2, 1, 0).reshape(side, -1)

    def search(start: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = thumbnails[start : start + 16].astype(np.float32)
        waves = (down @ (pixels @ across)).reshape(len(pixels), spans, _WAVES**2, spans)
        wanted = sketches[proposed[start : start + 16]] * _WEIGHTS
        wanted = np.stack([wanted, wanted * _MIRROR], axis=2).reshape(len(pixels), 1, 2 * each, -1)
        fits = wanted @ waves
        fits /= np.sqrt(_WEIGHTS**2 @ np.square(waves, out=waves) + 1e-3)[:, :, None]
        fits = fits.reshape(len(pixels), spans, each, -1).transpose(0, 2, 1, 3).reshape(len(pixels) * each, -1)
        best = fits.argmax(axis=1)
        return best, fits[np.arange(len(fits)), best]

    best, score = map(np.concatenate, zip(*_on_every_core(search, range(0, len(thumbnails), 16)), strict=True))
    rows, is_mirrored, columns = np.unravel_index(best, (spans, 2, spans))
    box = np.stack([_SPANS[rows], _SPANS[columns]], axis=1)
    return _Matches(np.arange(len(thumbnails)).repeat(each), proposed.ravel(), is_mirrored == 1, box, score)


def _shortlist(matches: _Matches) -> _Matches:
    """The best few for each picture, and each pair in its better direction only."""
    matches = matches.only(np.argsort(-matches.score, kind="stable"))
    low, high = np.sort([matches.whole, matches.part], axis=0)
    matches = matches.only(np.sort(np.unique(low << 32 | high, return_index=True)[1]))
    ends = np.column_stack([matches.whole, matches.part]).ravel()
    order = np.argsort(ends, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
    return matches.only(rank.reshape(-1, 2).min(axis=1) < _ALIGNED)


def _align(thumbnails: np.ndarray, matches: _Matches, samples: int, steps: int) -> _Matches:
    """Moves each box's four edges to raise the correlation (Evangelidis and Psarakis 2008), and scores it anew."""
    whole, part = thumbnails[matches.whole].astype(np.float32), thumbnails[matches.part].astype(np.float32)
    part[matches.is_mirrored] = part[matches.is_mirrored, :, ::-1]
    wanted = _detail(part, np.stack([_MIDDLE, _MIDDLE])[None], samples)
    along = (np.arange(samples, dtype=np.float32) + 0.5) / samples
    down, across = np.gradient(wanted, 1 / samples, axis=(1, 2))
    slopes = np.stack([down * (1 - along[:, None]), down * along[:, None], across * (1 - along), across * along], 1)
    slopes = slopes.reshape(len(part), 4, -1)
    inverse = np.linalg.inv(slopes @ slopes.transpose(0, 2, 1) + np.eye(4, dtype=np.float32))
    box = matches.box
    for step in range(steps + 1):
        seen = _detail(whole, box, samples)
        score = np.einsum("nyx,nyx->n", seen, wanted)
        if step < steps:
            error = (wanted - seen / score.clip(0.3)[:, None, None]).reshape(len(part), -1, 1)
            moves = (inverse @ (slopes @ error)).reshape(-1, 2, 2).clip(-1 / samples, 1 / samples)
            box = box + 0.8 * moves * np.diff(box)
    return matches._replace(box=box, score=score)


def _detail(pixels: np.ndarray, box: np.ndarray, samples: int) -> np.ndarray:
    """[P, samples, samples] of unit length: each box's fine detail, made about as strong everywhere.

    Otherwise one outline would outweigh all that lies within it, and any two shirts on black would be copies.
    """
    side = pixels.shape[1]
    step = np.diff(box) * (side / samples)
    centres = box[..., :1] * side - 0.5 + step * (np.arange(samples, dtype=np.float32) + 0.5)
    weights = _bells(centres.clip(0, side - 1), (step[..., None] / 2).clip(0.5), side)
    patch = weights[:, 0] @ pixels @ weights[:, 1].transpose(0, 2, 1)
    near, far = _blur(samples, 1.0), _blur(samples, 2.0)
    patch -= near @ patch @ near.T
    power = far @ np.square(patch) @ far.T
    patch /= np.sqrt(power + 0.1 * power.mean(axis=(1, 2), keepdims=True) + _NOISE**2)
    return unit_length(patch.reshape(len(patch), -1)).reshape(patch.shape)


def _bells(centres: np.ndarray, width: np.ndarray | float, side: int) -> np.ndarray:
    """[..., side]: Gaussian weights around each centre. The tails are cut short of denormal numbers, which are slow."""
    weights = np.square((np.arange(side, dtype=np.float32) - centres[..., None]) * (0.5**0.5 / width))
    np.exp(-weights.clip(max=20), out=weights)
    return weights / (weights @ np.ones(side, np.float32))[..., None]


@functools.cache
def _blur(side: int, width: float) -> np.ndarray:
    return _bells(np.arange(side, dtype=np.float32), width, side)


def _numbered(groups: np.ndarray, score: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Lone pictures get 0."""
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    is_across = np.bincount(groups, (sides != sides[:, firsts[groups]]).any(axis=0)) > 0
    best = np.zeros(len(sizes))
    np.maximum.at(best, groups, score)
    numbers = np.argsort(np.lexsort((firsts, -best, ~is_across, sizes == 1))) + 1
    return np.where(sizes > 1, numbers, 0)[groups]
