"""What a person's decisions say about the labels that are still to be checked."""

import numpy as np

_SURE = 1e-6
_STEPS, _SPREAD, _PAIR_SPREAD = 25, 1.5, 0.5  # the priors' deviations: of the few shared weights, and of a pair's own


def rerank(
    labels: np.ndarray,
    score: np.ndarray,
    suggested: np.ndarray,
    neighbours: np.ndarray | None,
    checked: np.ndarray,
    truths: np.ndarray,
) -> np.ndarray:
    """New chances that each label is wrong, given the `truths` of the `checked` rows, which get 0.

    A logistic regression corrects the log odds. It learns how far the judge is to be believed, in general and for each
    pair of a label and a suggestion, and how far its mistakes repeat among images that look alike.
    """
    odds = np.log(score.clip(_SURE, 1 - _SURE) / (1 - score.clip(_SURE, 1 - _SURE)))
    is_wrong = truths != labels[checked]
    inputs = np.column_stack(
        [np.ones(len(odds)), odds / 4, *_surprises(labels, score, suggested, neighbours, checked, truths)]
    )
    pairs = np.unique(labels * (suggested.max() + 1) + suggested, return_inverse=True)[1]
    weights, effects, known, own = np.zeros(inputs.shape[1]), np.zeros(pairs.max() + 1), inputs[checked], pairs[checked]

    def fitted(rows: np.ndarray | slice) -> np.ndarray:
        return 1 / (1 + np.exp(-(odds[rows] + inputs[rows] @ weights + effects[pairs[rows]])))

    # Böhning's bound on the curvature makes every step an improvement.
    curvature = known.T @ known / 4 + np.eye(len(weights)) / _SPREAD**2
    for _ in range(_STEPS):
        weights += np.linalg.solve(curvature, known.T @ (is_wrong - fitted(checked)) - weights / _SPREAD**2)
        slopes = np.bincount(own, is_wrong - fitted(checked), len(effects)) - effects / _PAIR_SPREAD**2
        effects += slopes / (np.bincount(own, minlength=len(effects)) / 4 + 1 / _PAIR_SPREAD**2)
    found = fitted(slice(None))
    found[checked] = 0
    return found


def _surprises(
    labels: np.ndarray,
    score: np.ndarray,
    suggested: np.ndarray,
    neighbours: np.ndarray | None,
    checked: np.ndarray,
    truths: np.ndarray,
) -> list[np.ndarray]:
    """How much more often than expected each row's checked neighbours were of its label, and of its suggestion."""
    if neighbours is None:
        return []
    known = np.full(len(labels), -1)
    known[checked] = truths
    weights = (known >= 0)[neighbours] / np.sqrt(np.arange(1, neighbours.shape[1] + 1))
    doubts, found = score[neighbours], []
    for classes in (labels[:, None], suggested[:, None]):
        expected = (labels[neighbours] == classes) * (1 - doubts) + (suggested[neighbours] == classes) * doubts
        found.append(np.sum(weights * ((known[neighbours] == classes) - expected), axis=1))
    return found
