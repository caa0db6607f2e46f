"""Measuring a classifier while it trains, and making it ready for use when it is done."""

from collections.abc import Callable, Iterable

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.data.dataset import Examples
from tfnoise.data.selection import Selection
from tfnoise.models.classifier import Classifier
from tfnoise.runtime.backend import tf
from tfnoise.training.devices import Devices

Score = Callable[[Examples], np.ndarray]
_LEAST_FOR_A_CURVE, _TRAINED_PER_SCORED = 1000, 100


def curve_point(score: Score, selection: Selection, seed: int, most_wrong: int | None = None) -> dict[str, float]:
    """Accuracies on fixed samples, small enough to cost a few percent of an epoch."""
    most = max(_LEAST_FOR_A_CURVE, len(selection.train) // _TRAINED_PER_SCORED)
    point = {}
    for name, examples in (("validation", selection.validation), ("test", selection.test)):
        if len(sample := examples.sample(most, seed)):
            point[f"accuracy/{name}_sample"] = float(np.mean(score(sample).argmax(axis=1) == sample.labels))
    return point | _memorisation(score, selection, most_wrong or most, seed)


def _memorisation(score: Score, selection: Selection, most: int, seed: int) -> dict[str, float]:
    """Of the images whose labels are not the dataset's own: how many get that label, and how many the dataset's.

    Held-out images cannot have been memorised, so theirs is the share that ordinary confusion explains.
    """
    if not selection.label_set or selection.label_set.about.get("is_review"):  # a review's labels are corrections
        return {}
    point = {}
    for suffix, examples in (("", selection.train), ("_held_out", selection.validation)):
        if len(wrong := examples[examples.labels != examples.clean].sample(most, seed)):
            predicted = score(wrong).argmax(axis=1)
            point[f"wrong_labels/memorised{suffix}"] = float(np.mean(predicted == wrong.labels))
            point[f"wrong_labels/corrected{suffix}"] = float(np.mean(predicted == wrong.clean))
    return point


def shared_scores(score: Score, examples: Examples, classes: int, devices: Devices) -> np.ndarray:
    """Each worker scores its share, and all of them get every answer."""
    found, mine = np.zeros((len(examples), classes), np.float32), slice(devices.worker, None, devices.workers)
    if len(examples[mine]):
        found[mine] = score(examples[mine])
    return devices.sum_over_workers(found).astype(np.float32, copy=False)


def classify(score: Score, examples: Examples, devices: Devices) -> tuple[np.ndarray, np.ndarray]:
    """Each image's predicted class and confidence. Each worker scores its share, and all of them get every answer."""
    found, mine = np.zeros((len(examples), 2)), slice(devices.worker, None, devices.workers)
    if len(examples[mine]):
        scores = score(examples[mine])
        found[mine] = np.column_stack([scores.argmax(axis=1), softmax(scores).max(axis=1)])
    predicted, confidence = devices.sum_over_workers(found).T
    return predicted.astype(np.int64), confidence


def recalibrate_batch_norm(classifier: Classifier, batches: Iterable[tf.Tensor], dtype: tf.DType = tf.float32) -> None:
    """Sets the running statistics of each batch norm that is not frozen to their mean over the batches."""

    def statistics(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return classifier.training_outputs(inputs, dtype, tf.zeros([2], tf.int64)).statistics

    if weights := classifier.batch_statistics():
        listed = list(batches)
        measure = tf.function(statistics, autograph=False) if len(listed) > 1 else statistics  # tracing costs a second
        measured = [measure(inputs) for inputs in listed]
        for name, weight in weights.items():
            weight.assign(np.mean([one[name] for one in measured], axis=0))
