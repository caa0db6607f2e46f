"""How often each annotator is wrong, and how often careless: wrong as a guess would be."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.checks.guesses import LEAST_CLASSES, likelihoods_of_guesses
from tfnoise.checks.votes import Votes

_STEPS = np.sin(np.linspace(0, np.pi / 2, 201)) ** 2
_EDGES, _RATES = _STEPS[::2], _STEPS[1::2]  # of bins that are equally likely under Jeffreys's prior, and their middles
_PRIOR_ROUNDS, _AT_ONCE = 10, 5000


class Rates(NamedTuple):
    """For each annotator."""

    estimates: np.ndarray  # the share of their votes
    intervals: np.ndarray  # [A, 2]: 95%, for the rate at which they give such votes


def rate_annotators(
    votes: Votes, probabilities: np.ndarray, beliefs: np.ndarray, assumed: np.ndarray | None = None
) -> tuple[Rates, Rates | None]:
    """The rates of wrong labels, and of guesses, which are among those. Every annotator must have a vote.

    `probabilities` and `beliefs` are [N, K] chances of the true class, before and after the votes are seen. `assumed`
    are the error rates that went into the beliefs, if those told the annotators apart.
    """
    right = beliefs[votes.images, votes.labels].astype(np.float64).clip(1e-9, 1 - 1e-9)
    rates = 1 - right.mean() if assumed is None else assumed[votes.annotators]
    noise = _rates(votes.annotators, (1 - right) / rates, right / (1 - rates))  # Bayes's rule, undone
    if probabilities.shape[1] < LEAST_CLASSES:
        return noise, None
    guesses = _rates(votes.annotators, *likelihoods_of_guesses(votes, probabilities))
    return noise, Rates(*map(np.minimum, guesses, noise, strict=True))


def careless_rate(labels: np.ndarray, probabilities: np.ndarray, noise_rate: float) -> float | None:
    """The likeliest share of guesses among [N] labels, whoever gave them. It is at most the share of wrong ones."""
    from scipy.optimize import minimize_scalar  # slow to import

    if probabilities.shape[1] < LEAST_CLASSES:
        return None
    if_so, if_not = likelihoods_of_guesses(Votes(np.arange(len(labels)), np.zeros_like(labels), labels), probabilities)
    best = minimize_scalar(lambda rate: -np.log(rate * if_so + (1 - rate) * if_not).sum(), bounds=(0, 1))
    return min(noise_rate, round(float(best.x), 4))


def _rates(annotators: np.ndarray, if_so: np.ndarray, if_not: np.ndarray) -> Rates:
    """Of votes of some kind, from each vote's likelihood if it is of that kind and if it is not.

    On thin evidence an estimate leans on the other annotators' rates (empirical Bayes). An interval does not.
    """
    from scipy.sparse import csr_array  # slow to import

    counts = np.bincount(annotators)
    logs, found = np.zeros((2, len(counts), len(_RATES)))
    for rows in np.array_split(np.argsort(annotators, kind="stable"), len(annotators) // _AT_ONCE + 1):
        mine, places = np.unique(annotators[rows], return_inverse=True)
        owners = csr_array((np.ones(len(rows)), (places, np.arange(len(rows)))))
        so = np.outer(if_so[rows], _RATES)
        either = so + np.outer(if_not[rows], 1 - _RATES)
        logs[mine] += owners @ np.log(either)
        found[mine] += owners @ (so / either)
    posteriors = alone = softmax(logs)
    for _ in range(_PRIOR_ROUNDS):
        posteriors = alone * (posteriors.sum(axis=0) + 1 / len(_RATES))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    estimates = (posteriors * found).sum(axis=1) / counts
    low, high = ((alone.cumsum(axis=1) < share).sum(axis=1) for share in (0.025, 0.975))
    ends = np.minimum(_EDGES[low], estimates), np.maximum(_EDGES[high + 1], estimates)
    return Rates(estimates, np.column_stack(ends))
