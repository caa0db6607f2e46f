"""Tells guesses from confusions, with no hierarchy of the classes.

A guess lands on any class, and a confusion on a plausible one. So guesses are counted among the least plausible quarter
of the classes for each image, less the labels that would land there if no one guessed. To know those, the labels are
fitted as a mixture of right ones, confusions with a class's nearest few or many classes, and guesses.
"""

import numpy as np

from tfnoise.checks.votes import Votes

LEAST_CLASSES = 4
_FOLDS, _MOST_FITTED = 5, 50_000
_LEAST_GAIN = 1.35  # in log likelihood: the 5% test for a share that cannot be negative


def likelihoods_of_guesses(votes: Votes, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each vote, the chance that it is as far off or as near as it is: were it a guess, and were it not."""
    count, classes = probabilities.shape
    truths, quarter = probabilities.astype(np.float32), classes // 4
    random = np.random.default_rng(0)
    folds, sample = random.permutation(count) % _FOLDS, random.permutation(len(votes.labels))[:_MOST_FITTED]
    ranks = _ranks(votes, truths, folds)
    others = classes - 1
    # A mistake of width m lands evenly on the m nearest classes. The widest is a guess.
    widths = np.unique(np.maximum(1, [1, others // 8, others // 4, others // 2, others - quarter, others]))
    images, labels = votes.images[sample], votes.labels[sample]
    seen, nearness = truths[images], ranks[folds[images], :, labels]
    parts = [truths[images, labels], *(np.einsum("vk,vk->v", seen, nearness < width) / width for width in widths)]
    right, *confused = _honest_shares(np.column_stack(parts).astype(np.float64))

    far, honest = np.zeros((count, quarter), np.int16), np.zeros(count)
    for fold in range(_FOLDS):
        mistakes = (share / width * (ranks[fold] < width) for share, width in zip(confused, widths, strict=False))
        expected = truths[folds == fold] @ sum(mistakes, right * np.eye(classes)).astype(np.float32)
        far[folds == fold] = least = np.argpartition(expected, quarter - 1, axis=1)[:, :quarter]
        honest[folds == fold] = np.take_along_axis(expected, least, axis=1).sum(axis=1)
    guessed = (quarter - np.take_along_axis(truths, far, axis=1).sum(axis=1, dtype=np.float64)) / others
    is_far = (far[votes.images] == votes.labels[:, None]).any(axis=1)
    guessed, honest = guessed[votes.images], honest[votes.images].clip(1e-9)
    return np.where(is_far, guessed, 1 - guessed), np.where(is_far, honest, 1 - honest)


def _ranks(votes: Votes, truths: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """[fold, true, given]: 0 for the class that is nearest to the true one, and last that class itself.

    Each fold goes by the labels of the others, or a guess would make itself plausible.
    """
    from scipy.sparse import csr_array  # slow to import

    count, classes = truths.shape
    places = folds[votes.images] * classes + votes.labels, votes.images
    cast = csr_array((np.ones(len(votes.labels), np.float32), places), (_FOLDS * classes, count))
    counts = (cast @ truths).reshape(_FOLDS, classes, classes).swapaxes(1, 2)
    others = counts.sum(axis=0) - counts
    steps = (others + others.swapaxes(1, 2) + 1e-9) * ~np.eye(classes, dtype=bool)
    steps /= steps.sum(axis=2, keepdims=True)
    # Most pairs in a large group of similar classes have no count, but a walk of two or three steps joins them.
    nearness = steps + steps @ (steps + steps @ steps)
    nearness[:, np.arange(classes), np.arange(classes)] = -1
    return (-nearness).argsort(axis=2, kind="stable").argsort(axis=2).astype(np.int16)


def _honest_shares(parts: np.ndarray) -> np.ndarray:
    """From [V, kinds] likelihoods, the shares of all kinds but the last, which is guessing.

    Wide confusions look much like guesses. Chance alone would give them a share, so they must prove it.
    """
    shares, fit = _mixture(parts)
    while parts.shape[1] > 2:
        parts = np.delete(parts, -2, axis=1)
        fewer, their_fit = _mixture(parts)
        if fit - their_fit > _LEAST_GAIN:
            break
        shares, fit = fewer, their_fit
    return shares[:-1] / shares[:-1].sum()


def _mixture(parts: np.ndarray) -> tuple[np.ndarray, float]:
    """The likeliest shares, and their log likelihood. At the minimum of this cost they sum to one."""
    from scipy.optimize import minimize  # slow to import

    def cost(shares: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = parts @ shares + 1e-12
        return shares.sum() - np.log(mixed).mean(), 1 - (1 / mixed) @ parts / len(parts)

    kinds = parts.shape[1]
    best = minimize(cost, np.full(kinds, 1 / kinds), jac=True, bounds=[(1e-9, 1)] * kinds, tol=1e-10)
    return best.x, -best.fun * len(parts)
