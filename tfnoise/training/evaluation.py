"""Measuring a classifier while it trains, and making it ready for use when it is done."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.data.pipeline import Batches
from tfnoise.data.selection import Selection
from tfnoise.labels.confidence import fit_scale, softmax
from tfnoise.models.classifier import Classifier
from tfnoise.models.layers import training_pass
from tfnoise.models.scoring import Scorer
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar
from tfnoise.training.devices import Devices

_SETTLING_IMAGES = 2048
_LEAST_FOR_A_CURVE, _TRAINED_PER_SCORED = 1000, 100


class Verdicts(NamedTuple):
    predicted: np.ndarray
    confidence: np.ndarray


def curve_point(scorer: Scorer, selection: Selection, seed: int, most_wrong: int | None = None) -> dict[str, float]:
    """Accuracies on fixed samples, small enough to cost a few percent of an epoch."""
    most = max(_LEAST_FOR_A_CURVE, len(selection.train) // _TRAINED_PER_SCORED)
    point = {}
    for name, examples in (("validation", selection.validation), ("test", selection.test)):
        if len(sample := examples.sample(most, seed)):
            point[f"accuracy/{name}_sample"] = float(np.mean(scorer.scores(sample).argmax(axis=1) == sample.labels))
    return point | _memorisation(scorer, selection, most_wrong or most, seed)


def _memorisation(scorer: Scorer, selection: Selection, most: int, seed: int) -> dict[str, float]:
    """Of the training images that simulated noise mislabelled: how many get that label, and how many the true one."""
    train = selection.train
    wrong = train[train.labels != train.clean].sample(most, seed)
    if not (selection.label_set and selection.label_set.is_simulated and len(wrong)):
        return {}
    predicted = scorer.scores(wrong).argmax(axis=1)
    return {
        "wrong_labels/memorised": float(np.mean(predicted == wrong.labels)),
        "wrong_labels/corrected": float(np.mean(predicted == wrong.clean)),
    }


def judge(scorer: Scorer, examples: Examples, devices: Devices) -> Verdicts:
    """Each worker scores its share, and all of them get every verdict."""
    verdicts = np.zeros((len(examples), 2))
    mine = slice(devices.worker, None, devices.workers)
    found = []
    with bar("Scoring", len(verdicts[mine])) as progress:
        for scores in scorer.batches(examples[mine]):
            found.append(np.column_stack([scores.argmax(axis=1), softmax(scores).max(axis=1)]))
            progress.update(len(scores))
    if found:
        verdicts[mine] = np.concatenate(found)
    predicted, confidence = devices.sum_over_workers(verdicts).T
    return Verdicts(predicted.astype(np.int64), confidence)


def settle(
    classifier: Classifier, scorer: Scorer, batches: Batches, micro_batch: int, steps: int, dtype: tf.DType
) -> None:
    """Fits what gradients do not, from training images alone: batch norm's statistics, then the confidence.

    The running statistics lag the weights by some ten steps, which in a short run is most of the way back.
    """
    count = max(1, min(_SETTLING_IMAGES, steps * batches.size // 2) // micro_batch)
    batches = dataclasses.replace(batches, size=micro_batch)
    measure_statistics(classifier, (inputs for inputs, _ in batches.dataset(range(count))), dtype)
    scored = [(scorer(inputs), labels) for inputs, labels in batches.dataset(range(count, 2 * count))]
    scores, labels = map(np.concatenate, zip(*scored, strict=True))
    classifier.score_scale.assign(fit_scale(scores, labels, min(len(batches.examples), count * micro_batch)))


def measure_statistics(classifier: Classifier, batches: Iterable[tf.Tensor], dtype: tf.DType = tf.float32) -> None:
    """Sets the running statistics of each batch norm that is not frozen to their mean over the batches."""

    def statistics(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        with training_pass(tf.zeros([2], tf.int64)) as current:
            classifier.batch_outputs(inputs, dtype)
        return current.statistics

    if weights := classifier.batch_statistics():
        listed = list(batches)
        measure = tf.function(statistics, autograph=False) if len(listed) > 1 else statistics  # tracing costs a second
        measured = [measure(inputs) for inputs in listed]
        for name, weight in weights.items():
            weight.assign(np.mean([one[name] for one in measured], axis=0))
