"""The audit on arrays from any framework: the work of `api.find_issues`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.checks.confusion import confused_pairs
from tfnoise.checks.estimation import (
    FLAGGED_ABOVE,
    doubts,
    estimate_noise,
    judged_classes,
    require_size,
    rivals,
    transition_matrix,
)
from tfnoise.checks.judge import FeatureJudge
from tfnoise.checks.neighbours import nearest, unit_length
from tfnoise.checks.outliers import find_outliers
from tfnoise.runtime.errors import UserError

MOST_VALUES = 1_000_000_000  # rows × features
_LEAST_PROBABILITY, _SUM_ROUNDING = 1e-6, 0.02
_SAME = 1 - 1e-5  # the cosine of two rows that are one picture


@dataclass(frozen=True)
class Issues:
    """The arrays have a row for each label. Those with a column for each class are in the order of `classes`."""

    score: np.ndarray  # the chance that the label is wrong
    flagged: np.ndarray
    suggested: np.ndarray  # the likeliest other class where the label is flagged, and otherwise the label
    noise_rate: float
    noise_rate_interval: tuple[float, float]
    classes: np.ndarray
    probabilities: np.ndarray  # of each true class, by the picture alone
    beliefs: np.ndarray  # by the picture and its label
    matrix: np.ndarray  # [true, given]
    judge_accuracy: float  # estimated
    unjudged_classes: np.ndarray
    confused_pairs: list[tuple[Any, Any, float]]
    outlier: np.ndarray | None  # with features: it belongs to no class


def find_issues(labels: Any, *, probabilities: Any = None, features: Any = None) -> Issues:
    if (probabilities is None) == (features is None):
        raise UserError("Give either probabilities=, from a model that did not train on these rows, or features=.")
    name = "features" if probabilities is None else "probabilities"
    values = _matrix(features if probabilities is None else probabilities, name)
    classes, given = _numbered(labels, len(values), None if probabilities is None else values.shape[1])
    require_size(len(values), len(classes))
    outlier = None
    if probabilities is None:
        neighbours = nearest(unit_length(values))
        outlier = find_outliers(values, neighbours, given).flagged
        twins = np.where(neighbours.similarity >= _SAME, neighbours.rows, len(given)).min(axis=1)
        groups = np.where(twins < len(given), 1 + np.minimum(twins, np.arange(len(given))), 0)
        judge = FeatureJudge(values, given, judged_classes(given, len(classes))[given], neighbours, groups).logits
    elif values.min() < 0 or np.abs(values.sum(axis=1) - 1).max() > _SUM_ROUNDING:
        raise UserError("Each row of probabilities must sum to 1, with none below 0. For logits, apply softmax first.")
    found = estimate_noise(
        judge if probabilities is None else np.log(values.clip(_LEAST_PROBABILITY)), given, len(given), len(classes)
    )
    score, names = doubts(found.beliefs, given), classes.tolist()
    return Issues(
        score=score,
        flagged=score > FLAGGED_ABOVE,
        suggested=classes[np.where(score > FLAGGED_ABOVE, rivals(found.beliefs, given), given)],
        noise_rate=found.rate,
        noise_rate_interval=found.interval,
        classes=classes,
        probabilities=found.probabilities,
        beliefs=found.beliefs,
        matrix=transition_matrix(found.beliefs, given),
        judge_accuracy=found.accuracy,
        unjudged_classes=classes[found.unjudged],
        confused_pairs=[
            (names[one], names[other], share)
            for one, other, share in confused_pairs(found.probabilities, found.beliefs)
        ],
        outlier=outlier,
    )


def _matrix(values: Any, name: str) -> np.ndarray:
    try:
        values = np.asarray(values, np.float32)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{name} must be an array of numbers on the CPU: {error}") from error
    if values.ndim != 2 or len(values) < 2 or not values.size:
        raise UserError(
            f"{name} must have a row for each of two or more labels, but its shape is {list(values.shape)}."
        )
    if values.size > MOST_VALUES:
        raise UserError(f"{name} is limited to {MOST_VALUES:,} values, but has {values.size:,}.")
    if not (is_finite := np.isfinite(values.sum(axis=1))).all():
        raise UserError(f"Row {is_finite.argmin()} of {name} has a NaN or an infinity.")
    return values


def _numbered(labels: Any, count: int, columns: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each label's place among them. Whole numbers count the columns of probabilities."""
    labels = np.asarray(labels)
    if labels.shape != (count,):
        raise UserError(
            f"labels must have one class for each of the {count:,} rows, but its shape is {list(labels.shape)}."
        )
    if (is_missing := (labels != labels) | np.equal(labels.astype(object), None)).any():  # type: ignore[call-overload]
        raise UserError(f"Row {is_missing.argmax()} has no label. Leave such rows out.")
    try:
        classes, places = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise UserError("labels must be all numbers or all names.") from error
    if columns is None or len(classes) == columns:
        return classes, places
    if labels.dtype.kind in "iuf" and np.isin(classes, np.arange(columns)).all():
        return np.arange(columns), labels.astype(np.int64)
    raise UserError(
        f"The labels have {len(classes)} classes, and probabilities has {columns} columns. "
        f"Give the labels as column numbers, from 0 to {columns - 1}."
    )
