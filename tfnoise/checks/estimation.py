"""Which labels are wrong, and how many. The judge and the model of the noise improve each other in turn."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfnoise.checks.mixture import Mixture, Posterior, sums_by_label
from tfnoise.runtime.errors import UserError

Judge = Callable[[np.ndarray], np.ndarray]  # from [N, K] chances of each class to logits that did not see the row's own

LEAST_IMAGES = 3  # of a class, to judge it
MOST_SCORES, MOST_CLASSES = 100_000_000, 2000  # images × classes; several arrays of that size are in memory
FLAGGED_ABOVE = 0.5
_ROUNDS, _POINTS, _DRAWS = 5, 9, 20_000
_EARLY_ROUND = 1  # the first whose pairs of classes were counted from beliefs
_UNMODELLED = 0.11  # the rate's standard error from faults of the model, as a share of the judge's own error rate
_SHARED = 0.25  # of the judge's error rate: mistakes that people and the judge may have in common
_FEW_FOR_A_CLASS = 25  # images, at which the judge learns as much from the labels as from its own beliefs
_LEAST_SKILL, _USUAL_RATE = 2.5, 0.1
_WEAK_AND_STRONG = 0.85, 0.93  # a judge's estimated accuracy
_SURE_LURES, _SUSPECT_LURES = (0.05, 0.2), (0.25, 0.3)  # the first for a weak and for a strong judge


@dataclass(frozen=True)
class Estimate:
    """The arrays cover every image. The rate and the matrix are of the training images."""

    probabilities: np.ndarray  # [N, K]: of each true class, by the picture alone
    beliefs: np.ndarray  # [N, K]: by the picture and its label
    rate: float
    interval: tuple[float, float]  # of 95%
    accuracy: float  # how often the judge expects to be right
    unjudged: np.ndarray  # classes


def require_size(images: int, classes: int) -> None:
    if images * classes > MOST_SCORES or classes > MOST_CLASSES:
        raise UserError(
            f"The audit is limited to {MOST_CLASSES:,} classes and {MOST_SCORES:,} images × classes; there are "
            f"{images:,} images in {classes:,} classes. Audit some of the classes at a time."
        )


def judged_classes(labels: np.ndarray, classes: int) -> np.ndarray:
    """A mask of those with enough of these training labels. One class alone has nothing to be told from."""
    is_judged = np.bincount(labels, minlength=classes) >= LEAST_IMAGES
    return is_judged & (is_judged.sum() >= 2)


def estimate_noise(judge: Judge | np.ndarray, labels: np.ndarray, training: int, classes: int) -> Estimate:
    """From a judge that can learn, or fixed logits. Rows past `training` are test images, with a rate of their own."""
    is_judged = judged_classes(labels[:training], classes)
    if is_judged.all():
        return _estimate(judge, labels, training, classes)
    probabilities, beliefs = (_one_hot(labels, classes) for _ in range(2))
    if not is_judged.any():
        return Estimate(probabilities, beliefs, 0.0, (0.0, 1.0), 0.0, np.arange(classes))
    judged, rows = np.flatnonzero(is_judged), np.flatnonzero(is_judged[labels])
    known, count = np.ix_(rows, judged), int(np.sum(rows < training))

    def of_known(judge: Judge, targets: np.ndarray) -> np.ndarray:
        beliefs[known] = targets
        return judge(beliefs)[known]

    narrowed = functools.partial(of_known, judge) if callable(judge) else judge[known]
    found = _estimate(narrowed, np.searchsorted(judged, labels[rows]), count, len(judged))
    probabilities[known], beliefs[known], share = found.probabilities, found.beliefs, count / training
    interval = share * found.interval[0], share * found.interval[1] + 1 - share  # any of the others may be wrong
    return Estimate(probabilities, beliefs, share * found.rate, interval, found.accuracy, np.flatnonzero(~is_judged))


def _estimate(judge: Judge | np.ndarray, labels: np.ndarray, training: int, classes: int) -> Estimate:
    train, test = np.arange(training), np.arange(training, len(labels))
    mixture, targets = Mixture(labels, training, classes), _one_hot(labels, classes)
    posteriors: list[Posterior] = []
    kept = _FEW_FOR_A_CLASS / (_FEW_FOR_A_CLASS + training / classes)  # a judge of few images soon convinces itself
    for number in range(_ROUNDS):
        mixture.observe(judge(targets) if callable(judge) else judge.astype(np.float32))
        if number == 0:
            if mixture.skill() < _LEAST_SKILL:
                return _without_a_judge(labels, training, classes)
            mixture.begin()
        posteriors.append(mixture.posterior(train))
        beliefs, accuracy = mixture.update(posteriors[-1].centre())
        if callable(judge) and number < _ROUNDS - 1:
            _write_targets(targets[:training], beliefs, labels[train], kept, accuracy)
    del targets, beliefs
    posterior = mixture.posterior(train)
    probabilities, beliefs = mixture.chances(posterior.typical(_POINTS), train)
    rate, accuracy = float(doubts(beliefs, labels[train]).mean()), float(probabilities.max(axis=1).mean())
    disagreement = float(np.mean(probabilities.argmax(axis=1) != labels[train]))
    # So with few images, the interval also reaches to that of an early judge, which had learnt little from beliefs.
    early, last = (np.array(_interval(one, accuracy, disagreement)) for one in (posteriors[_EARLY_ROUND], posterior))
    ends = [*last.tolist(), *(last + min(1.0, 4 * kept) ** 2 * (early - last)).tolist()]
    # Of mistakes that are strongly lured, some may be the judge's own: up to half as many again as it expects.
    hidden = float(np.interp(posterior.lure, _SUSPECT_LURES, (0, (1 - accuracy) / 2)))
    interval = max(0.0, min(rate, *ends) - hidden - 1 / training), min(1.0, max(rate, *ends) + 1 / training)
    if len(test):
        points = mixture.posterior(test, like=posterior.centre()).typical(_POINTS)
        probabilities, beliefs = map(
            np.vstack, zip((probabilities, beliefs), mixture.chances(points, test), strict=True)
        )
    return Estimate(probabilities, beliefs, rate, interval, accuracy, np.zeros(0, int))


def _write_targets(targets: np.ndarray, beliefs: np.ndarray, labels: np.ndarray, kept: float, accuracy: float) -> None:
    """What the judge learns next: the labels for the share `kept`, and else the beliefs, which this overwrites.

    Taught its own guesses, a weak judge merges look-alikes. So there a doubted label gives way to all classes.
    """
    own, guessed = (np.arange(len(labels)), labels), np.float32(np.interp(accuracy, _WEAK_AND_STRONG, (0, 1)))
    doubted, shares = (1 - kept) * (1 - beliefs[own]), (np.bincount(labels) / len(labels)).astype(np.float32)
    beliefs[own] = 0
    np.outer((1 - guessed) * doubted, shares, out=targets)
    targets += np.multiply(beliefs, np.float32(guessed * (1 - kept)), out=beliefs)
    targets[own] += 1 - doubted


def _without_a_judge(labels: np.ndarray, training: int, classes: int) -> Estimate:
    """One that only guesses would go on to invent classes of its own."""
    shares = np.bincount(labels[:training]).astype(np.float32) / training
    beliefs = (1 - _USUAL_RATE) * _one_hot(labels, classes) + _USUAL_RATE * shares
    rate, probabilities = float(doubts(beliefs, labels)[:training].mean()), np.tile(shares, (len(labels), 1))
    return Estimate(probabilities, beliefs, rate, (0.0, 1 - 1 / classes), float(shares.max()), np.zeros(0, int))


def _one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.eye(classes, dtype=np.float32)[labels]


def doubts(beliefs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The chance that each label is wrong. It is a sum over the other classes, so that small ones keep their order."""
    return beliefs.sum(axis=1, dtype=np.float64, where=labels[:, None] != np.arange(beliefs.shape[1])).clip(0, 1)


def rivals(beliefs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The likeliest class other than each label."""
    return np.where(labels[:, None] == np.arange(beliefs.shape[1]), np.float32(-1), beliefs).argmax(axis=1)


def transition_matrix(beliefs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[true, given]. A class that no image seems to belong to keeps its label."""
    counts = sums_by_label(beliefs, labels).T.astype(np.float64) + 1e-6 * np.eye(beliefs.shape[1])
    return counts / counts.sum(axis=1, keepdims=True)


def _interval(posterior: Posterior, accuracy: float, disagreement: float) -> tuple[float, float]:
    """For the share of these very labels that are wrong."""
    random, errors = np.random.default_rng(0), 1 - accuracy
    drawn = random.choice(len(posterior.weights), _DRAWS, p=posterior.weights)
    rates = random.normal(
        posterior.rates[drawn], np.hypot(posterior.spreads[drawn], errors * (_UNMODELLED + errors / 4))
    )
    low, middle, high = np.quantile(rates, [0.025, 0.5, 0.975])
    # Mistakes that follow the judge's own doubts cannot be told from them, so then any disagreement may be one,
    # and so may some of the labels that it agrees with.
    lured = min(1.0, posterior.lure / float(np.interp(accuracy, _WEAK_AND_STRONG, _SURE_LURES)))
    return float(low), float(max(high, middle + lured * (disagreement + _SHARED * errors - middle)))
