"""Near copies: one picture cropped, mirrored, recoloured, resized or saved again.

Features only propose pairs, as two photos of one thing are as close there as two copies of one photo. Each pair is
aligned, first by trying a grid of crops and then by Gauss-Newton steps, and scored by how well its fine detail agrees.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tfnoise.checks.neighbours import Neighbours, nearest, on_every_core, top_matches, unit_length

_MARGIN = 0.1  # of each side; frames and captions lie there, and two crops need not share it
_MIDDLE = np.array([_MARGIN, 1 - _MARGIN], np.float32)
_INSETS = 0.03 + 0.07 * np.arange(7)
# Where, along one axis of a picture, the middle of its copy may lie.
_SPANS = np.array([(a, 1 - b) for a in _INSETS for b in _INSETS if a + b < 0.5], np.float32)
_WAVES = 7  # along each axis of a sketch
# Photos have less of each finer wave. Weighted so, all count alike, and brightness not at all.
_WEIGHTS = np.hypot(*np.indices((_WAVES, _WAVES), np.float32)).ravel()
_MIRROR = np.tile((-1) ** np.arange(_WAVES), _WAVES).astype(np.float32)
_BY_FEATURES, _BY_PIXELS, _ALIGNED = 10, 6, 5  # pairs that are proposed for each picture, and that are aligned
_MOST_COMPARISONS = 6e8  # of sketches, in proposing pairs by their pixels
_LEAST_FIT, _CLOSE_FIT = 0.7, 0.1  # of two sketches
_GRIDS = ((12, 3, 0.5), (24, 2, 0.3), (48, 1, 0))  # samples a side, steps, and the least score that goes on
_NOISE = 4.0  # grey levels; fainter detail may come from compression
_SOFT = 0.85  # pixels of blur, as in a copy that was enlarged
_SHIFT = 2  # samples, at which a picture should no longer match itself
_DOUBT = 0.005  # so that a perfect match of mere stripes scores nothing
_THRESHOLDS = np.linspace(0.8, 0.95, 16)
_NEAR_MISS = 0.1  # below a threshold
_FEW_MISSES, _FEW_MISSES_SHARE = 20, 0.03
_CROWD_SHARE, _CROWD = 0.25, (12, 100)  # of the pictures, within these bounds
_NEARLY_PERFECT = 0.985
_PICTURES_AT_ONCE, _SAMPLES_AT_ONCE = 16, 150_000


class Copies(NamedTuple):
    group: np.ndarray  # [N]: 0, or a number from 1
    score: np.ndarray  # [N]: of the best match, up to 1; a copy has 0.8 or more


class _Matches(NamedTuple):
    """The middle of the picture `part`, perhaps mirrored, is seen in a box of the picture `whole`."""

    whole: np.ndarray
    part: np.ndarray
    is_mirrored: np.ndarray
    box: np.ndarray  # [P, 2, 2]: top and bottom, left and right, as shares of the side
    score: np.ndarray

    def only(self, rows: np.ndarray | slice) -> _Matches:
        return _Matches(*(column[rows] for column in self))


def find_copies(
    thumbnails: np.ndarray,
    neighbours: Neighbours | None = None,
    *,
    known: np.ndarray | None = None,
    ignored: np.ndarray | None = None,
    sides: np.ndarray | None = None,
) -> Copies:
    """`thumbnails` are [N, S, S] grey levels from 0 to 255. Sides of 64 px tell a burst of shots apart, and 28 will do.

    `known` is each picture's first row among those already known to be its copies. `ignored` pictures match nothing.
    Groups within which a row of `sides` [M, N] differs, such as the split or the label, get the lowest numbers.
    """
    rows = np.arange(len(thumbnails))
    ignored = np.zeros(len(rows), bool) if ignored is None else ignored
    known = rows if known is None else np.where(ignored | ignored[known], rows, known)
    distinct = np.flatnonzero((known == rows) & ~ignored)
    score, groups = np.zeros(len(rows), np.float32), rows.copy()
    if len(distinct) > 1:
        places = np.full(len(rows), -1)
        places[distinct] = np.arange(len(distinct))
        matches = _match(thumbnails[distinct], None if neighbours is None else places[known][neighbours.rows[distinct]])
        threshold = _threshold(matches, len(distinct))
        # Of two sure copies, the one that is cropped less is the nearer.
        nearness = np.minimum(matches.score, threshold + (matches.score - threshold).clip(0) * _overlap(matches) ** 2)
        score[distinct] = _best(np.stack([matches.whole, matches.part]), nearness, len(distinct))
        links = _outside_crowds(matches.only(matches.score >= threshold), len(distinct))
        groups[distinct] = distinct[_hubs(links, len(distinct))]
    score = np.where(np.bincount(known)[known] > 1, 1, score[known])
    return Copies(_numbered(groups[known], score, np.zeros((0, len(rows))) if sides is None else sides), score)


def _match(thumbnails: np.ndarray, neighbours: np.ndarray | None) -> _Matches:
    """Each stage is dearer than the last, and sees fewer pairs."""
    sketches, proposed = _sketches(thumbnails, _MIDDLE, _MIDDLE), []
    if neighbours is not None:
        proposed.append(_both_ways(neighbours, -np.indices(neighbours.shape)[1], _BY_FEATURES))
    if neighbours is None or 2 * len(sketches) ** 2 <= _MOST_COMPARISONS:
        proposed.append(_both_ways(*_alike_in_pixels(thumbnails, sketches), _BY_PIXELS))
    matches = _search(thumbnails, sketches, np.hstack(proposed))
    matches = _shortlist(matches.only(matches.whole != matches.part))
    for samples, steps, least in _GRIDS:
        if samples <= max(thumbnails.shape[1], 24) and len(matches.score):
            matches = _align(thumbnails, matches, samples, steps)
            matches = matches.only(matches.score >= least)
    return matches


def _cosines(spans: np.ndarray, side: int) -> np.ndarray:
    """[..., _WAVES, side]: takes a row of pixels to the cosine transform of each of its `spans`."""
    start, end = spans[..., :1, None], spans[..., 1:, None]
    edges = ((np.arange(side + 1) / side - start) / (end - start)).clip(0, 1)
    waves = np.arange(_WAVES)[:, None]
    # The integral of each cosine over the part of each pixel that lies in the span.
    return (np.diff(edges * np.sinc(waves * edges)) * np.where(waves, 2**0.5, 1)).astype(np.float32)


def _sketches(thumbnails: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[N, _WAVES²] of unit length: the coarse shapes within one box."""
    down, across = (_cosines(span, thumbnails.shape[1]) for span in (rows, columns))
    waves = [down @ thumbnails[start : start + 1024] @ across.T for start in range(0, len(thumbnails), 1024)]
    return unit_length(np.concatenate(waves).reshape(len(thumbnails), -1) * _WEIGHTS)


def _alike_in_pixels(thumbnails: np.ndarray, sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, k] rows and their fits: the sketches most like each picture, and like its crops if there is time."""
    keys = np.vstack([sketches, sketches * _MIRROR])
    searches = int(_MOST_COMPARISONS / len(sketches) / len(keys))
    if not searches:
        return nearest(np.where(_MIRROR < 0, np.abs(sketches), sketches), _BY_PIXELS)
    crops = [
        (size * _MIDDLE + top, size * _MIDDLE + left)
        for size, places in ((0.9, 2), (0.8, 3), (0.7, 4))
        for top, left in itertools.product(np.linspace(0, 1 - size, places), repeat=2)
    ]
    found = [top_matches(sketches, keys, min(_BY_PIXELS + 2, len(keys)))]
    found += [top_matches(_sketches(thumbnails, *crop), keys, 1) for crop in crops[: searches - 1]]
    rows, fits = map(np.hstack, zip(*found, strict=True))
    return rows % len(sketches), fits


def _both_ways(rows: np.ndarray, merit: np.ndarray, most: int) -> np.ndarray:
    """[N, most]: the best of the rows that each names or is named by, then itself. -1 names none.

    A crop can be found only in its original, which may have nearer neighbours.
    """
    own = np.indices(rows.shape)[0]
    is_pair = (rows != own) & (rows >= 0)
    ends = np.column_stack([own[is_pair], rows[is_pair]])[np.argsort(-merit[is_pair], kind="stable")]
    ends = ends[_firsts(ends.min(axis=1), ends.max(axis=1))]
    ranks = _ranks(ends.ravel()).reshape(-1, 2)
    chosen = np.arange(len(rows)).repeat(most).reshape(-1, most)
    chosen[ends[ranks < most], ranks[ranks < most]] = ends[:, ::-1][ranks < most]
    return chosen


def _search(thumbnails: np.ndarray, sketches: np.ndarray, proposed: np.ndarray) -> _Matches:
    """For each picture and each of those proposed for it, mirrored and not, the box that fits best."""
    side, spans, each = thumbnails.shape[1], len(_SPANS), proposed.shape[1]
    cosines = _cosines(_SPANS, side)
    down, across = cosines.reshape(-1, side), cosines.transpose(2, 1, 0).reshape(side, -1)

    def search(start: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = thumbnails[start : start + _PICTURES_AT_ONCE].astype(np.float32)
        waves = (down @ (pixels @ across)).reshape(len(pixels), spans, _WAVES**2, spans)
        wanted = sketches[proposed[start : start + _PICTURES_AT_ONCE]] * _WEIGHTS
        wanted = np.stack([wanted, wanted * _MIRROR], axis=2).reshape(len(pixels), 1, 2 * each, -1)
        fits = wanted @ waves
        fits /= np.sqrt(_WEIGHTS**2 @ np.square(waves, out=waves) + 1e-3)[:, :, None]
        fits = fits.transpose(0, 2, 1, 3).reshape(-1, spans**2)
        best = fits.argmax(axis=1)
        return best, fits[np.arange(len(fits)), best]

    found = on_every_core(search, range(0, len(thumbnails), _PICTURES_AT_ONCE))
    best, score = map(np.concatenate, zip(*found, strict=True))
    # A nearly symmetric picture fits both ways, and only its detail tells which is right.
    kept = np.flatnonzero(score >= np.maximum(score.reshape(-1, 2).max(axis=1).repeat(2) - _CLOSE_FIT, _LEAST_FIT))
    box = _SPANS[np.column_stack(np.divmod(best[kept], spans))]
    return _Matches(kept // (2 * each), proposed.ravel()[kept // 2], kept % 2 == 1, box, score[kept])


def _shortlist(matches: _Matches) -> _Matches:
    """The best few for each picture. A pair may stay both ways round, as sketches cannot tell which is the crop."""
    matches = matches.only(np.argsort(-matches.score, kind="stable"))
    matches = matches.only(_firsts(matches.whole, 2 * matches.part + matches.is_mirrored))
    return matches.only(np.minimum(_ranks(matches.whole), _ranks(matches.part)) < _ALIGNED)


def _firsts(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where each pair of values first occurs."""
    return np.sort(np.unique(one << 32 | other, return_index=True)[1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """How often each value has come before."""
    order, ranks, counts = np.argsort(values, kind="stable"), np.empty_like(values), np.bincount(values)
    ranks[order] = np.arange(len(values)) - (counts.cumsum() - counts).repeat(counts)
    return ranks


def _align(thumbnails: np.ndarray, matches: _Matches, samples: int, steps: int) -> _Matches:
    """Moves each box's four edges to raise the correlation (Evangelidis and Psarakis 2008), and scores it anew."""
    size = _SAMPLES_AT_ONCE // samples // thumbnails.shape[1]
    along = (np.arange(samples, dtype=np.float32) + 0.5) / samples

    def align(start: int) -> tuple[np.ndarray, np.ndarray]:
        some = matches.only(slice(start, start + size))
        whole, part = thumbnails[some.whole].astype(np.float32), thumbnails[some.part].astype(np.float32)
        part[some.is_mirrored] = part[some.is_mirrored, :, ::-1]
        wanted = _detail(part, np.stack([_MIDDLE, _MIDDLE])[None], samples)
        down, across = np.gradient(wanted, 1 / samples, axis=(1, 2))
        slopes = np.stack([down * (1 - along[:, None]), down * along[:, None], across * (1 - along), across * along], 1)
        slopes = slopes.reshape(len(part), 4, -1)
        inverse = np.linalg.inv(slopes @ slopes.transpose(0, 2, 1) + np.eye(4, dtype=np.float32))
        box, seen = some.box, _detail(whole, some.box, samples)
        for _ in range(steps):
            error = wanted - seen / _product(seen, wanted).clip(0.3)[:, None, None]
            moves = inverse @ (slopes @ error.reshape(len(part), -1, 1))
            box = box + 0.8 * moves.reshape(-1, 2, 2).clip(-1 / samples, 1 / samples) * np.diff(box)
            seen = _detail(whole, box, samples)
        softer = _detail(whole, box, samples, _SOFT)  # a crop or a smaller copy has lost the finest detail
        correlation, chance = np.maximum(_product(seen, wanted), _product(softer, wanted)), _chance(wanted)
        return box, (correlation - chance) / (1 - chance + _DOUBT)

    box, score = map(np.concatenate, zip(*on_every_core(align, range(0, len(matches.score), size)), strict=True))
    return matches._replace(box=box, score=score)


def _chance(detail: np.ndarray) -> np.ndarray:
    """How well each picture matches itself when shifted. Long lines, as of trousers or a horizon, prove little."""
    early, late, whole = slice(-_SHIFT), slice(_SHIFT, None), slice(None)
    shifts = [
        (early, whole, late, whole),
        (whole, early, whole, late),
        (early, early, late, late),
        (early, late, late, early),
    ]
    pairs = [(detail[:, a, b], detail[:, c, d]) for a, b, c, d in shifts]
    found = [_product(one, two) / np.sqrt(_product(one, one) * _product(two, two) + 1e-12) for one, two in pairs]
    return np.max(found, axis=0).clip(0, 1)


def _product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("nyx,nyx->n", one, other)


def _detail(pixels: np.ndarray, box: np.ndarray, samples: int, blur: float = 0.5) -> np.ndarray:
    """[P, samples, samples] of unit length: each box's fine detail, made about as strong everywhere.

    Otherwise one outline would outweigh all that lies within it, and any two shirts on black would be copies.
    """
    side = pixels.shape[1]
    step = np.diff(box) * (side / samples)
    centres = box[..., :1] * side - 0.5 + step * (np.arange(samples, dtype=np.float32) + 0.5)
    weights = _bells(centres.clip(0, side - 1), (step[..., None] / 2).clip(blur), side)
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


def _overlap(matches: _Matches) -> np.ndarray:
    """The intersection over union of each box with the middle."""
    shared = np.diff(matches.box.clip(*_MIDDLE)).prod(axis=(1, 2))
    return shared / (np.diff(matches.box).prod(axis=(1, 2)) + np.diff(_MIDDLE) ** 2 - shared)


def _best(owners: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """[count]: the highest score of each owner, or 0."""
    best = np.zeros(count, np.float32)
    np.maximum.at(best, owners.ravel(), np.broadcast_to(scores, owners.shape).ravel())
    return best


def _threshold(matches: _Matches, count: int) -> float:
    """Where many pictures just miss a threshold, as in a catalogue or a film, some pass it by chance; so it rises.

    Only each picture's second match counts, as its first may be a true but worn copy.
    """
    matches = matches.only(np.argsort(-matches.score, kind="stable"))
    ends = np.sort(np.column_stack([matches.whole, matches.part]))
    pairs = _firsts(*ends.T)
    seconds = np.sort(matches.score[pairs].repeat(2)[_ranks(ends[pairs].ravel()) == 1])
    misses = np.searchsorted(seconds, _THRESHOLDS) - np.searchsorted(seconds, _THRESHOLDS - _NEAR_MISS)
    return float(min(_THRESHOLDS[misses <= max(_FEW_MISSES, _FEW_MISSES_SHARE * count)], default=_THRESHOLDS[-1]))


def _outside_crowds(links: _Matches, count: int) -> _Matches:
    """Where a crowd of pictures is all linked, as under a fixed camera, only a nearly perfect match is a copy."""
    parts = connected_components(_graph(links, count), directed=False)[1]
    is_crowd = np.bincount(parts) > np.clip(_CROWD_SHARE * count, *_CROWD)
    return links.only(~is_crowd[parts[links.whole]] | (links.score >= _NEARLY_PERFECT))


def _graph(links: _Matches, count: int) -> csr_array:
    graph = csr_array((links.score, (links.whole, links.part)), shape=(count, count))
    return graph + graph.T


def _hubs(links: _Matches, count: int) -> np.ndarray:
    """For each picture, the one at the centre of its group, which is a few links away at most.

    The frames of a film each match the next, and would otherwise all be one group.
    """
    graph = _graph(links, count)
    linked, hubs = np.split(graph.indices, graph.indptr[1:-1]), np.full(count, -1)
    for hub in np.argsort(-graph.sum(axis=1), kind="stable")[: np.count_nonzero(np.diff(graph.indptr))]:
        if hubs[hub] >= 0:
            continue
        if near := [row for row in linked[hub] if hubs[row] < 0]:
            members = np.concatenate([near, *(linked[row] for row in near)])
            hubs[members[hubs[members] < 0]] = hub
        else:  # all its matches are taken, but it is still a copy
            hubs[hub] = hubs[linked[hub][0]]
    return np.where(hubs < 0, np.arange(count), hubs)


def _numbered(groups: np.ndarray, score: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Lone pictures get 0."""
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    is_across = np.bincount(groups, (sides != sides[:, firsts[groups]]).any(axis=0)) > 0
    numbers = np.argsort(np.lexsort((firsts, -_best(groups, score, len(sizes)), ~is_across, sizes == 1))) + 1
    return np.where(sizes > 1, numbers, 0)[groups]
