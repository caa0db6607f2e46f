"""How often each annotator is wrong, and how often careless.

A careless mistake is a guess, and lands on any class. A confusion lands on a plausible one. So guesses are counted
where confusions do not go: among the least plausible quarter of the classes for each image.
"""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.checks.votes import Votes

LEAST_CLASSES = 4  # to tell guesses from confusions
_RATES = np.sin(np.linspace(0, np.pi / 2, 201)[1::2]) ** 2  # evenly likely under Jeffreys's prior
_PRIOR_ROUNDS, _AT_ONCE = 10, 20_000
_PRIOR_TOGETHER, _JUDGES_SAY = 0.5, 0.5


class Rates(NamedTuple):
    """For each annotator."""

    estimates: np.ndarray
    intervals: np.ndarray  # [A, 2], 95%

    def at_most(self, other: "Rates") -> "Rates":
        return Rates(*map(np.minimum, self, other))


class Evidence(NamedTuple):
    """For each vote, in proportion: the chance of what was seen if the vote is of some kind, and if it is not."""

    if_so: np.ndarray
    if_not: np.ndarray

    def chances(self, rate: float) -> np.ndarray:
        return rate * self.if_so / (rate * self.if_so + (1 - rate) * self.if_not)


def rate_annotators(
    votes: Votes, probabilities: np.ndarray, beliefs: np.ndarray, assumed: np.ndarray | None = None
) -> tuple[Rates, Rates | None]:
    """The rates of wrong labels and of guesses, which are among those.

    `probabilities` and `beliefs` are [N, K] chances of the true class, before and after the votes are seen. `assumed`
    are the annotators' error rates that went into the beliefs, if those told the annotators apart.
    """
    right = beliefs[votes.images, votes.labels].astype(np.float64).clip(1e-9, 1 - 1e-9)
    rates = 1 - right.mean() if assumed is None else assumed[votes.annotators]
    noise = annotator_rates(votes.annotators, Evidence((1 - right) / rates, right / (1 - rates)))
    if probabilities.shape[1] < LEAST_CLASSES:
        return noise, None
    return noise, annotator_rates(votes.annotators, evidence_of_guesses(votes, probabilities)).at_most(noise)


def careless_rate(labels: np.ndarray, probabilities: np.ndarray, beliefs: np.ndarray) -> float | None:
    """The share of guesses among [N] labels, whoever gave them."""
    if probabilities.shape[1] < LEAST_CLASSES:
        return None
    votes = Votes(np.arange(len(labels)), np.zeros(len(labels), int), labels)
    wrong = 1 - beliefs[votes.images, labels].mean(dtype=np.float64)
    return float(max(0, min(wrong, overall_rate(evidence_of_guesses(votes, probabilities)))))


def evidence_of_guesses(votes: Votes, probabilities: np.ndarray) -> Evidence:
    """Whether each vote is far off. Plausible means likely to the judge, and often given to images like this one."""
    from scipy.sparse import csr_array  # slow to import

    classes = probabilities.shape[1]
    truths, quarter = probabilities.astype(np.float32), classes // 4
    cast = csr_array((np.ones(len(votes.labels), np.float32), (votes.images, votes.labels)), truths.shape)
    together = (cast.T @ truths).T + _PRIOR_TOGETHER  # [true, given]
    shares = truths / together.sum(axis=1)
    given = shares @ together
    np.subtract.at(given, (votes.images, votes.labels), np.einsum("nk,nk->n", shares, truths)[votes.images])
    plausibility = np.log(given.clip(1e-30)) + _JUDGES_SAY * np.log(truths.clip(1e-30))
    far = np.argpartition(plausibility, quarter - 1, axis=1)[:, :quarter]
    is_far = (far[votes.images] == votes.labels[:, None]).any(axis=1)
    honest = np.take_along_axis(truths, far, axis=1).sum(axis=1, dtype=np.float64).clip(1e-9, 1 - 1e-9)[votes.images]
    guessed = (quarter - honest) / (classes - 1)
    return Evidence(*(np.where(is_far, chance, 1 - chance) for chance in (guessed, honest)))


def overall_rate(evidence: Evidence) -> float:
    """The likeliest."""
    from scipy.optimize import minimize_scalar  # slow to import

    def cost(rate: float) -> float:
        return -np.log(rate * evidence.if_so + (1 - rate) * evidence.if_not).sum()

    return float(minimize_scalar(cost, bounds=(0, 1), method="bounded").x)


def annotator_rates(annotators: np.ndarray, evidence: Evidence) -> Rates:
    """The share of each one's votes that are of that kind. The interval is for the rate at which they give such votes.

    On thin evidence the estimate leans on the other annotators' rates (empirical Bayes). The interval does not.
    """
    from scipy.sparse import csr_array  # slow to import

    counts = np.bincount(annotators)
    logs, found = np.zeros((2, len(counts), len(_RATES)))
    for rows in np.array_split(np.arange(len(annotators)), len(annotators) // _AT_ONCE + 1):
        owners = csr_array((np.ones(len(rows)), (annotators[rows], np.arange(len(rows)))), (len(counts), len(rows)))
        so = np.outer(evidence.if_so[rows], _RATES)
        either = so + np.outer(evidence.if_not[rows], 1 - _RATES)
        logs += owners @ np.log(either)
        found += owners @ (so / either)
    posteriors = likelihoods = softmax(logs)
    for _ in range(_PRIOR_ROUNDS):
        posteriors = likelihoods * (posteriors.sum(axis=0) + 1 / len(_RATES))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    estimates = (posteriors * found).sum(axis=1) / counts
    edges = np.sin(np.linspace(0, np.pi / 2, len(_RATES) + 1)) ** 2
    low, high = ((likelihoods.cumsum(axis=1) < share).sum(axis=1) for share in (0.025, 0.975))
    return Rates(
        estimates, np.column_stack([np.minimum(edges[low], estimates), np.maximum(edges[high + 1], estimates)])
    )
