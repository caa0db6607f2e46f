"""The model of how labels come about, given a judge's scores for images whose labels it never saw.

The true class follows softmax(scale × scores + bias). The odds that it is given another label are exp(log_odds), times
a share for that pair of classes, times exp(lure × that label's score): people too are drawn to the classes that an
image resembles. A doubtful judge and many wrong labels can explain the same disagreements, so the scale, the odds and
the lure get a posterior on a grid, and not one best value.
"""

import math
from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.checks.confusion import alike
from tfnoise.checks.surest import SHARE, surest
from tfnoise.labels.noise import count_pairs

_GRID, _ZOOMS, _NEGLIGIBLE = (9, 13, 5), 3, 7  # points on each axis; nats below the best
_BOX = (-2.0, 2.0), (-8.0, 1.5)  # of the scale's and the odds' logs
_MOST_LURE = 0.4  # a higher one would pass more of a judge's errors off as noise
_SCALE_SPREAD, _MOST_SHARPENED, _MEAN_LURE = 0.3, 5, 0.15
_ODDS_CENTRE, _ODDS_SPREAD = -1.5, 2.0
_MOST_FITTED, _MOST_TRUSTED = 10_000, 1000  # rows. Past the second, the model's own faults outweigh chance
_PRIOR_MISTAKES = 0.1, 0.3, 1, 3, 10, 1e4  # for each pair of classes
_PAIRS_COST = 0.06  # nats for each class, over the root of that: a judge's own confusions look like such mistakes
_LEAST_SURE = 2  # mistakes of one pair, among the images on which the judge is surest
_LARGE_CLASS = 80
_SMALL_CLASS = 15  # images, at which the labels have half the say in a class's size
_SCORES_AT_ONCE, _MIDDLE = 2_000_000, 25


class Point(NamedTuple):
    log_scale: float
    log_odds: float
    lure: float


class Posterior(NamedTuple):
    """Over G points of a grid, in the order of their rates."""

    points: np.ndarray  # [G, 3]
    weights: np.ndarray
    rates: np.ndarray  # the expected share of wrong labels
    spreads: np.ndarray  # its standard deviation

    @property
    def lure(self) -> float:
        return float(self.weights @ self.points[:, 2])

    def centre(self) -> Point:
        """The mean of the middle half by rate. One point of the grid would jump about with the grid's ends."""
        return Point(*np.mean(self.typical(4 * _MIDDLE)[_MIDDLE:-_MIDDLE], axis=0).tolist())

    def typical(self, count: int) -> list[Point]:
        """At evenly spaced quantiles of the rate."""
        places = np.searchsorted(self.weights.cumsum(), (np.arange(count) + 0.5) / count)
        return [Point(*row) for row in self.points[places].tolist()]


class _Terms(NamedTuple):
    """Of each row, at one scale. The rates are relative to the mean."""

    right: np.ndarray  # the chance that the label is the true class
    wrong: np.ndarray  # that it is another, weighted by how often that one is given this label
    right_rate: np.ndarray  # of mistakes in the label's class
    wrong_rate: np.ndarray  # and in those others

    def likelihoods(self, odds: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Of the label, as a right one and as a wrong one."""
        return self.right / (1 + odds * self.right_rate) + 1e-30, odds * self.wrong / (1 + odds * self.wrong_rate)


class Mixture:
    """The first `training` rows fit it."""

    def __init__(self, labels: np.ndarray, training: int, classes: int) -> None:
        self._labels, self._training = labels, training
        self._bias = np.log(np.bincount(labels[:training], minlength=classes), dtype=np.float32)
        self._others = ~np.eye(classes, dtype=bool)
        self._pairs = np.zeros((classes, classes), np.float32)  # expected mistakes: [true, given]
        self._mistakes = np.zeros((training, classes), np.float32)  # each row's part in those
        self._usual, self._prior = np.zeros(classes, np.float32), _PRIOR_MISTAKES[-1]

    def observe(self, logits: np.ndarray) -> None:
        """[N, K], which become the model's own to change. Later ones may replace them."""
        logits -= self._midpoints(logits[: self._training])
        logits -= logits.max(axis=1, keepdims=True)
        # Were the margins Gaussian, twice their mean over their variance would make them log odds. Their tails are
        # longer, so half of that is nearer. The prior is centred between that and the judge's own scale.
        margins = -np.partition(logits[self._sample(np.arange(self._training))], -2, axis=1)[:, -2]
        logits *= np.clip(np.sqrt(margins.mean() / (margins.var() + 1e-12)), 1, _MOST_SHARPENED)
        logits -= logits.sum(dtype=np.float64) / (logits.size - len(logits))
        self._scores = logits

    def skill(self) -> float:
        """By how many standard errors the scores agree with the labels more often than chance would."""
        labels, verdicts = self._labels[: self._training], self._scores[: self._training].argmax(axis=1)
        chance = np.bincount(labels)[verdicts].mean() / len(labels)
        return float((np.mean(verdicts == labels) - chance) / np.sqrt(chance * (1 - chance) / len(labels)))

    def begin(self) -> None:
        """Takes from the first scores what later rounds could not find by themselves."""
        labels, scores = self._labels[: self._training], self._scores[: self._training]
        taken = count_pairs(labels, scores.argmax(axis=1), len(self._bias))
        is_alike, sizes = alike(taken), taken.sum(axis=1)
        # Two names for one class are no mistakes. With enough images, a judge would invent a difference between them.
        self._others &= ~(is_alike & (np.minimum.outer(sizes, sizes) >= _LARGE_CLASS))
        self._count_first_pairs(scores, labels, ~is_alike)

    def _count_first_pairs(self, scores: np.ndarray, labels: np.ndarray, is_distinct: np.ndarray) -> None:
        """A judge learns mistakes that all go to one class as doubts of its own, which would then explain them away."""
        rows, verdicts, counts = surest(scores, labels)
        is_counted = (verdicts != labels[rows]) & (is_distinct & (counts >= _LEAST_SURE))[verdicts, labels[rows]]
        if is_counted.any():
            self._mistakes[rows[is_counted], verdicts[is_counted]] = 1 / SHARE
            self._sum_mistakes(counts.sum(axis=1) / SHARE)
            self._prior = max(_PRIOR_MISTAKES[0], float(self._pairs.mean()))  # as many again may go anywhere

    def posterior(self, rows: np.ndarray, like: Point | None = None) -> Posterior:
        """Of these rows' labels. With `like`, only the odds are left open."""
        count, rows, box = len(rows), self._sample(rows), [*_BOX, (0.0, _MOST_LURE)]
        box = [(like[axis],) * 2 if like and axis != 1 else ends for axis, ends in enumerate(box)]
        for _ in range(_ZOOMS):
            axes = [
                np.unique(np.linspace(*ends, size, dtype=np.float32)) for ends, size in zip(box, _GRID, strict=True)
            ]
            logs, rates, variances = np.zeros((3, *map(len, axes)))
            odds, lures = np.exp(axes[1])[:, None, None], [self._lured(one, rows) for one in axes[2]]
            for place, log_scale in enumerate(axes[0]):
                truths = self._truths(log_scale, rows)
                terms = _Terms(*np.stack([self._terms(truths, rows, *one) for one in lures], axis=1))
                right, wrong = terms.likelihoods(odds)
                doubts = wrong / (right + wrong)
                logs[place] = np.log(right + wrong).mean(axis=2) * min(count, _MOST_TRUSTED)
                rates[place], variances[place] = doubts.mean(axis=2), (doubts * (1 - doubts)).mean(axis=2)
            points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
            logs += _log_prior(points)
            kept = np.nonzero(logs > logs.max() - _NEGLIGIBLE)
            box = [
                (one[max(0, at.min() - 1)], one[min(len(one) - 1, at.max() + 1)])
                for one, at in zip(axes, kept, strict=True)
            ]
        order, weights = rates.ravel().argsort(), np.exp(logs - logs.max()).ravel()
        spreads = np.sqrt(variances.ravel() / count)
        return Posterior(
            points.reshape(-1, 3)[order], weights[order] / weights.sum(), rates.ravel()[order], spreads[order]
        )

    def chances(self, points: list[Point], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[rows, K] twice: of each true class given the scores, and given the label too; as a mean over the points."""
        truths, beliefs = np.zeros((2, len(rows), len(self._bias)), np.float32)
        size = max(1, _SCORES_AT_ONCE // len(self._bias))
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            own = np.arange(len(rows[part])), self._labels[rows[part]]
            for point in points:
                truths[part] += (found := self._truths(point.log_scale, rows[part])) / len(points)
                odds, (relative, rates) = math.exp(point.log_odds), self._lured(point.lure, rows[part])
                given = odds * relative
                given[own] = 1
                joint = (found + 1e-30) * given / (1 + odds * rates)
                beliefs[part] += joint / (len(points) * joint.sum(axis=1, keepdims=True))
        return truths, beliefs

    def update(self, point: Point) -> tuple[np.ndarray, float]:
        """Counts the mistakes of each pair of classes, and corrects a judge that favours some.

        Returns the beliefs, and how often the judge expects to be right.
        """
        rows = np.arange(self._training)
        labels, (truths, beliefs) = self._labels[rows], self.chances([point], rows)
        sizes, accuracy = beliefs.sum(axis=0, dtype=np.float64), float(truths.max(axis=1).mean())
        # Left to itself, a small class that is hard to tell from a large one would dwindle to nothing.
        counts = np.bincount(labels, minlength=len(sizes))
        wanted = sizes + (counts - sizes) * _SMALL_CLASS / (_SMALL_CLASS + counts)
        self._bias += np.log((wanted + 1) / (truths.sum(axis=0, dtype=np.float64) + 1))
        self._bias = ((self._bias + np.log(wanted)) / 2).astype(np.float32)  # in full, it fits people's mistakes too
        self._mistakes[:] = beliefs
        self._mistakes[rows, labels] = 0
        self._sum_mistakes(sizes)

        rows = self._sample(rows)
        truths = self._truths(point.log_scale, rows)
        odds = math.exp(point.log_odds)

        def evidence(prior: float) -> float:
            self._prior = prior
            return (
                float(
                    np.log(np.add(*self._terms(truths, rows, *self._lured(point.lure, rows)).likelihoods(odds))).sum()
                )
                - _PAIRS_COST * len(self._bias) / prior**0.5
            )

        self._prior = max(_PRIOR_MISTAKES, key=evidence)
        return beliefs, accuracy

    def _sum_mistakes(self, sizes: np.ndarray) -> None:
        self._pairs = sums_by_label(self._mistakes, self._labels[: self._training]).T
        self._usual = (sizes * self._pairs.sum() / self._training).astype(np.float32)

    def _midpoints(self, logits: np.ndarray) -> np.ndarray:
        """[K]: halfway between each class's logit on its own images and on the other classes'.

        A judge favours large classes. Without this part, the scale acts on the evidence alone.
        """
        beliefs, classes = self._mistakes + 1e-6, len(self._bias)
        beliefs[np.arange(self._training), self._labels[: self._training]] = (1 - beliefs.sum(axis=1)).clip(1e-6)
        beliefs /= beliefs.sum(axis=0)
        own = np.einsum("nk,nk->k", beliefs, logits)
        return (own + (beliefs.sum(axis=1) @ logits - own) / (classes - 1)) / 2

    def _sample(self, rows: np.ndarray) -> np.ndarray:
        most = max(3 * _MOST_TRUSTED, min(_MOST_FITTED, _SCORES_AT_ONCE // len(self._bias)))
        return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, False)

    def _truths(self, log_scale: float, rows: np.ndarray) -> np.ndarray:
        return softmax(np.float32(np.exp(log_scale)) * self._scores[rows] + self._bias, np.float32)

    def _lured(self, lure: float, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[rows, K] twice: each class's relative odds of being given the row's label, and of any wrong one."""
        labels, lures = self._labels[rows], np.exp(np.float32(lure) * self._scores[rows])
        totals = self._usual + self._prior * (len(self._bias) - 1)
        counts, is_counted = self._pairs.T[labels], rows < self._training
        counts[is_counted] -= self._mistakes[rows[is_counted]]  # or a doubt would confirm itself
        relative = (counts.clip(0) + self._prior) * self._others[labels] / totals
        shares = (self._pairs + self._prior) * self._others / totals[:, None]
        return relative * lures[np.arange(len(rows)), labels, None], lures @ shares.T

    def _terms(self, truths: np.ndarray, rows: np.ndarray, relative: np.ndarray, rates: np.ndarray) -> _Terms:
        own, weighted = (np.arange(len(rows)), self._labels[rows]), truths * relative
        wrong = weighted.sum(axis=1)
        return _Terms(truths[own], wrong, rates[own], np.einsum("nk,nk->n", weighted, rates) / (wrong + 1e-30))


def sums_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[K, K] from [N, K]: the sum of the rows that have each label."""
    from scipy.sparse import csr_array  # slow to import

    ones = np.ones(len(labels), values.dtype), labels, np.arange(len(labels) + 1)
    return csr_array(ones, shape=values.shape).T @ values


def _log_prior(points: np.ndarray) -> np.ndarray:
    log_scale, log_odds, lure = np.moveaxis(points, -1, 0)
    squares = (log_scale / _SCALE_SPREAD) ** 2 + ((log_odds - _ODDS_CENTRE) / _ODDS_SPREAD) ** 2
    return -squares / 2 - lure / _MEAN_LURE
