"""From several people's labels for an image to its true class.

This is Dawid and Skene's (1979) model, with a judge's opinion of the picture as the prior. Each annotator has a
confusion matrix, which is drawn towards the crowd's where they gave few labels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfnoise.checks.groups import places_in_group

_ROUNDS = 5
_CANDIDATES = 8  # classes that are weighed one by one for an image, besides those with a vote
_LAPSES = 0.02  # a first guess at the share of images on which the judge is blind, however sure it seems
# How many labels an expectation counts for: that an annotator is like the others, and those that `_shrunk` tries.
_RATE_PRIOR, _STRENGTHS = 10.0, (30.0, 100.0, 300.0, 1000.0, 3000.0)
# The same, beside an image's other votes. With fewer, a blind judge could pass for a crowd that is always misled.
_INDEPENDENCES = (*np.geomspace(15, 2000, 15).tolist(), 1e6)
# People with little independence err on the images that are hard, which the matrices cannot see. Their votes then
# count for less. The least say was chosen on the even ids of CIFAR-10N.
_MISLED_AND_NOT, _SAYS = np.log([100, 1000]), (0.7, 1.0)
_MOST_COMPARED = 300_000


class Votes(NamedTuple):
    """[V] integers each. An annotator has at most one vote on an image."""

    images: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray

    def where(self, mask: np.ndarray) -> Votes:
        return Votes(*(column[mask] for column in self))


class Posterior(NamedTuple):
    beliefs: np.ndarray  # [N, K]: the chance that each class is the true one
    error_rates: np.ndarray  # that the beliefs assume for each annotator


def majority(votes: Votes, draws: np.ndarray, yields: np.ndarray) -> np.ndarray:
    """For each image that has votes, in order, a vote for its commonest label.

    A tie goes against the votes that the mask `yields` marks, then to the annotators who agree most with the others,
    and then to the highest of the [V] `draws`.
    """
    _, sides, sizes = np.unique(
        votes.images * (votes.labels.max() + 1) + votes.labels, return_inverse=True, return_counts=True
    )
    allies, others = sizes[sides] - 1, np.bincount(votes.images)[votes.images] - 1
    usual = allies.sum() / max(1, others.sum())
    agreement = (np.bincount(votes.annotators, allies) + _RATE_PRIOR * usual) / (
        np.bincount(votes.annotators, others) + _RATE_PRIOR
    )
    weights = np.bincount(sides, (agreement * 1e9).round()[votes.annotators])  # whole, so sums have no order
    order = np.lexsort((-draws, -weights[sides], yields, -allies, votes.images))
    return order[np.unique(votes.images[order], return_index=True)[1]]


def consensus(votes: Votes, probabilities: np.ndarray) -> Posterior:
    """From the votes, and the judge's [N, K] chances of each true class. Every annotator must have a vote."""
    count, classes = probabilities.shape
    is_candidate = np.zeros((count, classes), bool)
    np.put_along_axis(
        is_candidate, np.argpartition(-probabilities, min(_CANDIDATES, classes) - 1)[:, :_CANDIDATES], True, 1
    )
    is_candidate[votes.images, votes.labels] = True
    images, truths = np.nonzero(is_candidate)
    # A claim is a vote and a candidate for its image: "this annotator gave this label to an image of that class".
    sizes = np.bincount(images)
    starts, repeats = np.cumsum(sizes) - sizes, sizes[votes.images]
    claims = np.repeat(starts[votes.images] - np.cumsum(repeats) + repeats, repeats) + np.arange(repeats.sum())
    matrices = _Matrices(Votes(*(np.repeat(column, repeats) for column in votes)), truths[claims], probabilities)

    # Polya's urn: an image that misled one annotator is likelier to mislead the next in the same way.
    echoes = places_in_group(votes.images * classes + votes.labels)
    urn = np.repeat(echoes, repeats), np.repeat(places_in_group(votes.images), repeats)
    judged = probabilities[images, truths].astype(np.float64)
    judged_rest = np.sum(probabilities, axis=1, where=~is_candidate, dtype=np.float64)
    totals, lapses = np.bincount(votes.annotators), _LAPSES
    weights = np.bincount(claims, matrices.is_right, len(images)) + judged / 2  # the judge starts with half a vote
    weights /= np.add.reduceat(weights, starts)[images]
    for left in reversed(range(_ROUNDS)):
        right = np.bincount(matrices.annotators, weights[claims] * matrices.is_right)
        usual = (len(votes.labels) - right.sum() + 1) / (len(votes.labels) + 2)
        errors = (totals - right + _RATE_PRIOR * usual) / (totals + _RATE_PRIOR)
        seeing, blind = 1 - lapses, lapses / classes
        prior, rest_prior = seeing * judged + blind, seeing * judged_rest + blind * (classes - sizes) + 1e-300
        chances = matrices.chances(weights[claims], errors, usual)
        apart = _best(_INDEPENDENCES, *urn, chances, weights[claims])
        say = 1 if left else np.interp(np.log(apart), _MISLED_AND_NOT, _SAYS)  # any sooner, it would confirm itself
        logs = np.log(prior) + say * np.bincount(claims, np.log(chances + urn[0] / apart), len(images))
        strays = np.log(errors[votes.annotators] / (classes - 1) + echoes / apart)
        rest_logs = np.log(rest_prior) + say * np.bincount(votes.images, strays, count)
        peaks = np.maximum(np.maximum.reduceat(logs, starts), rest_logs)
        weights, rest = np.exp(logs - peaks[images]), np.exp(rest_logs - peaks)
        sums = np.add.reduceat(weights, starts) + rest
        weights, rest = weights / sums[images], rest / sums
        lapsed = blind * (np.sum(weights / prior) + np.sum(rest * (classes - sizes) / rest_prior))
        lapses = (lapsed + _RATE_PRIOR * _LAPSES) / (count + _RATE_PRIOR)
    beliefs = np.where(is_candidate, 0, seeing * probabilities + blind) * (rest / rest_prior)[:, None]
    beliefs[images, truths] = weights
    return Posterior(beliefs, errors)


class _Matrices:
    """The annotators' confusion matrices, at only the cells that the claims fall in."""

    def __init__(self, claims: Votes, truths: np.ndarray, probabilities: np.ndarray) -> None:
        classes = probabilities.shape[1]
        self.annotators, self.is_right = claims.annotators, claims.labels == truths
        self._truths, self._crowd_cells = truths, truths * classes + claims.labels
        self._own_rows = claims.annotators * classes + truths
        self._own_cells = np.unique(self._own_rows * classes + claims.labels, return_inverse=True)[1]
        # Before any are counted, half of the mistakes are expected anywhere, and half where the judge too hesitates.
        alike = (probabilities.T @ probabilities + 1 / classes) * (1 - np.eye(classes))
        self._likeness = (alike / alike.sum(axis=1, keepdims=True) + 1 / (classes - 1)).ravel()[self._crowd_cells] / 2

    def chances(self, weights: np.ndarray, errors: np.ndarray, usual: float) -> np.ndarray:
        """Of each claim's label, were its class the true one. `weights` are the chances that it is."""
        wrong = weights * ~self.is_right
        mistakes, seen = _of_others(self._truths, wrong), _of_others(self._truths, weights)
        shares = _shrunk(_of_others(self._crowd_cells, wrong), mistakes, self._likeness, wrong)
        like_this = np.where(self.is_right, seen - mistakes, mistakes)
        overall = np.where(self.is_right, 1 - usual, usual)
        of_class = _shrunk(like_this, seen, overall, weights)
        # The class and the annotator each multiply the odds of the claim's being right, or of its being wrong.
        of_annotator = np.where(self.is_right, 1 - errors[self.annotators], errors[self.annotators])
        odds = _odds(of_class) * _odds(of_annotator) / _odds(overall)
        expected = odds / (1 + odds) * np.where(self.is_right, 1, shares)
        return _shrunk(_of_others(self._own_cells, weights), _of_others(self._own_rows, weights), expected, weights)


def _shrunk(hits: np.ndarray, counts: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Shares, drawn towards the expected ones."""
    strength = _best(_STRENGTHS, hits, counts, expected, weights)
    return (hits + strength * expected) / (counts + strength)


def _best(strengths: Sequence[float], *arrays: np.ndarray) -> float:
    """How many labels the expectation should count for, to predict each claim from the others."""
    hits, counts, expected, weights = (one[:: len(one) // _MOST_COMPARED + 1] for one in arrays)
    return max(strengths, key=lambda strength: weights @ np.log((hits + strength * expected) / (counts + strength)))


def _odds(chances: np.ndarray) -> np.ndarray:
    return chances / (1 - chances)


def _of_others(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of the rest of each one's group. With its own, a doubt would confirm itself."""
    return (np.bincount(groups, weights)[groups] - weights).clip(0)
