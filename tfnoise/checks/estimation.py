"""Which labels are wrong, and how many. The judge and the model of the noise improve each other in turn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfnoise.checks.mixture import Mixture, Posterior, sums_by_label
from tfnoise.runtime.errors import UserError

Judge = Callable[[np.ndarray], np.ndarray]  # from [N, K] chances of each class to logits that did not see the row's own

LEAST_IMAGES = 3  # of a class, to judge it
MOST_SCORES, MOST_CLASSES = 100_000_000, 2000  # images × classes; several arrays of that size are in memory
FLAGGED_ABOVE = 0.5
_ROUNDS, _POINTS, _DRAWS = 6, 9, 20_000
_UNMODELLED = 0.11  # the rate's standard error from faults of the model, as a share of the judge's own error rate
_SURE_LURE = 0.2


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
    judged, rows = np.flatnonzero(is_judged), np.flatnonzero(is_judged[labels])
    own = np.zeros((len(labels), classes), np.float32)
    own[np.arange(len(labels)), labels] = 1
    if not len(judged):
        return Estimate(own, own, 0.0, (0.0, 1.0), 0.0, np.arange(classes))
    known = (slice(None),) * 2 if is_judged.all() else np.ix_(rows, judged)
    train, test = np.split(np.arange(len(rows)), [np.searchsorted(rows, training)])
    mixture = Mixture(np.searchsorted(judged, labels[rows]), len(train), len(judged))
    for number in range(_ROUNDS):
        if callable(judge) or not number:
            mixture.observe(judge(own)[known] if callable(judge) else judge[known].astype(np.float32))
        beliefs = mixture.update(mixture.posterior(train).typical(1)[0])
        own[(train,) if is_judged.all() else np.ix_(rows[train], judged)] = beliefs
    del beliefs
    posterior = mixture.posterior(train)
    points, probabilities = {"train": posterior.typical(_POINTS)}, own.copy()
    if len(test):
        points["test"] = mixture.posterior(test, like=posterior.typical(1)[0]).typical(_POINTS)
    for part, some in zip((train, test), points.values(), strict=False):
        place = (part,) if is_judged.all() else np.ix_(rows[part], judged)
        probabilities[place], own[place] = mixture.chances(some, part)

    trained, share = rows[train], len(train) / training
    rate = float(doubts(own, labels)[trained].mean())
    accuracy = float(probabilities.max(axis=1)[trained].mean())
    disagreement = float(np.mean((probabilities.argmax(axis=1) != labels)[trained]))
    low, high = _interval(posterior, rate, accuracy, disagreement, len(train))
    interval = share * low, share * high + 1 - share  # any of the unjudged labels may be wrong
    return Estimate(probabilities, own, share * rate, interval, accuracy, np.flatnonzero(~is_judged))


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


def _interval(
    posterior: Posterior, rate: float, accuracy: float, disagreement: float, count: int
) -> tuple[float, float]:
    """For the share of these very labels that are wrong."""
    random = np.random.default_rng(0)
    drawn = random.choice(len(posterior.weights), _DRAWS, p=posterior.weights)
    spreads = np.hypot(posterior.spreads[drawn], (1 - accuracy) * (_UNMODELLED + (1 - accuracy) / 4))
    low, high = np.quantile(random.normal(posterior.rates[drawn], spreads), [0.025, 0.975])
    # Mistakes that follow the judge's own doubts cannot be told from them, so then any disagreement may be one.
    lured = min(1.0, posterior.weights @ posterior.points[:, 2] / _SURE_LURE)
    high = max(high, rate + lured * (disagreement - rate), rate)
    return float(max(0, min(low, rate) - 1 / count)), float(min(1, high + 1 / count))
