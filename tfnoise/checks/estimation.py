"""Estimates label noise from a judge's scores for images whose labels it never saw.

The model: the true class follows softmax(a scores + b). A label is wrong with a chance that may rise as the judge gets
less sure, because people too err more on hard images. A wrong label is a guess, or a class that resembles the true one.
Fitting this by maximum likelihood leaves what the judge's own doubt explains out of the noise: a hard image is not a
wrong label.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import Consensus, softmax

LEAST_IMAGES = 3  # of a class, to judge it
_FLAGGED_ABOVE = 0.5
_ROUNDS, _MOST_FITTED_SCORES = 4, 1_500_000
_PRIOR_PER_CELL = 2.0  # mistakes; how far a pair's own count is drawn towards the smooth shape
_PRIOR_TOGETHER, _JUDGES_SAY = 0.5, 0.5
_MOST_TILT = 0.02  # nats an image, for each unit of the log scale
# Networks share mistakes, so their consensus gives a larger scale than true labels do, and the more so the weaker they
# are. These ratios were measured on Tiny ImageNet, CIFAR-10 and digits.
_AGREEMENTS, _CONSENSUS_EXCESSES = (0.35, 0.92, 0.98), (1.78, 1.27, 1.0)
_LEAST_RATE = 0.01  # below this there is too little noise to split


class _Shape(NamedTuple):
    log_scale: float = 0.4
    rate_logit: float = -2.0
    hardness: float = 0.1  # how fast that logit rises towards the least sure images
    guess_logit: float = 0.0
    likeness: float = 1.0  # how strongly the other mistakes keep to similar classes


_BOUNDS = (-3, 3), (-9, 3), (0, 2), (-5, 5), (0, 5)


@dataclass(frozen=True)
class Estimate:
    """The arrays of [N] cover every image. The rates and the matrix are of the training images."""

    doubt: np.ndarray  # the chance that the label is wrong
    is_flagged: np.ndarray
    suggested: np.ndarray
    is_far_off: np.ndarray  # the label is among the least plausible quarter of the classes
    guess_factor: float | None  # from a share of far-off labels to a rate of guessing
    rate: float
    careless_rate: float | None
    matrix: np.ndarray  # [true, given]
    unjudged: np.ndarray  # classes

    @property
    def careless_share(self) -> float | None:
        return None if self.careless_rate is None or self.rate < _LEAST_RATE else self.careless_rate / self.rate


def estimate_noise(
    scores: np.ndarray, labels: np.ndarray, training: int, consensus: Consensus | None = None
) -> Estimate:
    """From [N, K] logits. The first `training` rows fit the model; the rest, test images, get a rate of their own.

    A `consensus` sets the model's a: labels alone cannot tell a doubtful judge from mistakes on hard images.
    """
    count, classes = scores.shape
    is_judged = np.bincount(labels[:training], minlength=classes) >= LEAST_IMAGES
    judged, rows = np.flatnonzero(is_judged), np.flatnonzero(is_judged[labels])
    beliefs, is_far_off, quarter = np.eye(classes, dtype=np.float32)[labels], np.zeros(count, bool), len(judged) // 4
    by_chance = 0.0
    if len(judged) >= 2:
        known, given = scores[np.ix_(rows, judged)], np.searchsorted(judged, labels[rows])
        mixture = _Mixture(known, given, int(np.sum(rows < training)))
        beliefs[np.ix_(rows, judged)] = mixture.beliefs(consensus)
        is_far_off[rows], by_chance = mixture.far_off(quarter)
    counts = np.stack([beliefs[:training][labels[:training] == label].sum(axis=0) for label in range(classes)], axis=1)
    counts += np.diag(~is_judged)
    beliefs[np.arange(count), labels] = 0
    doubt = beliefs.sum(axis=1, dtype=np.float64).clip(0, 1)
    # The sum of the doubts runs low where mistakes fall on hard images, and high where the judge is weak. Among the
    # flags, misses and false alarms come nearer to cancelling.
    is_flagged = doubt > _FLAGGED_ABOVE
    rate, factor = float(is_flagged[:training].mean()), (len(judged) - 1) / quarter if quarter else None
    guessed = max(0.0, float(is_far_off[:training].mean()) - (1 - rate) * by_chance)
    return Estimate(
        doubt=doubt,
        is_flagged=is_flagged,
        suggested=np.where(is_flagged, beliefs.argmax(axis=1), labels),
        is_far_off=is_far_off,
        guess_factor=factor,
        rate=rate,
        careless_rate=min(rate, factor * guessed) if factor else None,
        matrix=counts.astype(np.float64) / counts.sum(axis=1, keepdims=True),
        unjudged=np.flatnonzero(~is_judged) if len(judged) >= 2 else np.arange(classes),
    )


class _Mixture:
    def __init__(self, scores: np.ndarray, labels: np.ndarray, training: int) -> None:
        count, classes = scores.shape
        self._scores, self._labels, self._training = scores - scores.mean(axis=1, keepdims=True), labels, training
        self._others = ~np.eye(classes, dtype=bool)
        with np.errstate(invalid="ignore", divide="ignore"):
            alike = np.nan_to_num(np.corrcoef(self._scores[:training], rowvar=False))
        self._alike = (alike - alike[self._others].mean()) / (alike[self._others].std() + 1e-9)
        self._unsureness = np.linspace(1, -1, count)[softmax(scores).max(axis=1).argsort().argsort()]
        self._tilt = _tilt(scores)
        self._bias, self._log_scale = np.zeros(classes), 0.0
        self._mistakes = np.zeros((count, classes))  # the chance that each class is the true one, and not the label
        self._pairs = np.zeros((classes, classes))  # those, summed over the training images: [true, given]

    def beliefs(self, consensus: Consensus | None) -> np.ndarray:
        """[N, K]: the chance that each class is the true one, given the scores and the label."""
        train, test = np.arange(self._training), np.arange(self._training, len(self._labels))
        shape, free = _Shape(), list(_Shape._fields)
        if consensus:
            excess = np.interp(consensus.agreement, _AGREEMENTS, _CONSENSUS_EXCESSES)
            shape = _Shape(log_scale=np.log(consensus.scale / excess))
            free.remove("log_scale")
        for _ in range(_ROUNDS):
            shape = self._fitted(shape, train, free)
            self._update(shape, train)
        self._log_scale, found = shape.log_scale, [self._posterior(shape, train)]
        if len(test):
            found.append(self._posterior(self._fitted(shape, test, ["rate_logit"], pull=0.5), test))
        return np.vstack(found)

    def far_off(self, quarter: int) -> tuple[np.ndarray, float]:
        """Whether each label is among the `quarter` least plausible, and how often a true class is expected there.

        Plausible means likely to the judge, and often given to other images that look like this one.
        """
        rows, train = np.arange(len(self._labels)), slice(self._training)
        truths = self._truths(self._log_scale, rows)
        together = np.full(self._pairs.shape, _PRIOR_TOGETHER)
        np.add.at(together.T, self._labels[train], truths[train])
        shares = truths / together.sum(axis=1)
        given = shares @ together
        given[rows[train], self._labels[train]] -= np.einsum("nk,nk->n", shares, truths)[train]  # its own label
        plausibility = np.log(given.clip(1e-300)) + _JUDGES_SAY * np.log(truths.clip(1e-300))
        is_far = plausibility.argsort(axis=1).argsort(axis=1) < quarter
        return is_far[rows, self._labels], float(np.sum(truths * is_far) / len(rows))

    def _fitted(self, start: _Shape, rows: np.ndarray, free: list[str], pull: float = 0.0) -> _Shape:
        """`pull` holds the free values near their start, with the weight of about that many images."""
        from scipy.optimize import minimize  # slow to import

        rows = np.random.default_rng(0).permutation(rows)[: _MOST_FITTED_SCORES // len(self._bias)]
        first = np.array([getattr(start, name) for name in free])
        truths = functools.lru_cache(2)(lambda log_scale: self._truths(log_scale, rows))

        def cost(values: np.ndarray) -> float:
            shape = start._replace(**dict(zip(free, values, strict=True)))
            likelihoods = np.einsum("nk,nk->n", truths(shape.log_scale), self._chances(shape, rows))
            total = pull * np.sum((values - first) ** 2) - np.log(likelihoods + 1e-300).sum()
            return total / len(rows) - self._tilt * shape.log_scale

        bounds = [_BOUNDS[_Shape._fields.index(name)] for name in free]
        best = minimize(cost, first, method="L-BFGS-B", bounds=bounds, options={"maxiter": 15, "ftol": 1e-7}).x
        return start._replace(**dict(zip(free, best, strict=True)))

    def _update(self, shape: _Shape, rows: np.ndarray) -> None:
        """Counts the mistakes for each pair of classes, and corrects a judge that favours the large classes."""
        labels, posterior = self._labels[rows], self._posterior(shape, rows)
        self._bias += np.log((posterior.sum(axis=0) + 1) / (self._truths(shape.log_scale, rows).sum(axis=0) + 1))
        self._mistakes[rows] = posterior * self._others[labels]
        self._pairs[:] = 0
        np.add.at(self._pairs.T, labels, self._mistakes[rows])

    def _truths(self, log_scale: float, rows: np.ndarray) -> np.ndarray:
        return softmax(np.exp(log_scale) * self._scores[rows] + self._bias)

    def _chances(self, shape: _Shape, rows: np.ndarray) -> np.ndarray:
        """[rows, K]: the chance of the row's label, were each class the true one."""
        labels, guesses = self._labels[rows], _logistic(shape.guess_logit)
        confusions = softmax(np.where(self._others, shape.likeness * self._alike, -np.inf))
        smooth = guesses * self._others / (len(self._bias) - 1) + (1 - guesses) * confusions
        counts = self._pairs + _PRIOR_PER_CELL * len(self._bias) * smooth
        rates = _logistic(shape.rate_logit + shape.hardness * self._unsureness[rows])
        # Each image's own part is taken out of the counts, or a doubt would confirm itself.
        chances = (counts.T[labels] - self._mistakes[rows]) * (1 / counts.sum(axis=1))
        chances *= rates[:, None]
        chances[np.arange(len(rows)), labels] = 1 - rates
        return chances

    def _posterior(self, shape: _Shape, rows: np.ndarray) -> np.ndarray:
        joint = self._truths(shape.log_scale, rows) * self._chances(shape, rows).clip(1e-300)
        return joint / joint.sum(axis=1, keepdims=True)


def _tilt(scores: np.ndarray) -> float:
    """A reward for a surer judge, which fades unless almost no image is a close call.

    On easy data the judge is equally sure of every image, and labels cannot tell its doubt from evenly spread noise.
    """
    close, usual = np.quantile(np.diff(np.sort(scores, axis=1)[:, -2:]), [0.05, 0.5])
    return float(_MOST_TILT * (close / (usual + 1e-9)) ** 3)


def _logistic(logits: np.ndarray | float) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
