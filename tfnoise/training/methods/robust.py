"""Training through wrong labels, with no noise rate and no clean labels.

In the first round, the less likely the network finds a label, the less it counts. If that round finds noise, a fresh
network then learns what each label is believed to be.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.checks.estimation import MOST_CLASSES, MOST_SCORES, doubts, transition_matrix
from tfnoise.checks.issues import MOST_VALUES, find_issues
from tfnoise.checks.relabelling import Relabelling, relabel
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import say
from tfnoise.training.methods.method import Arrays, Batch, Method, Trained

_START, _FULL = 0.03, 0.15  # shares of the run; before them the network has no opinion
_LEAST_NOISE, LONGER = 0.05, 3.0
# Of the network's objections. With fewer, the beliefs are nearly the labels, which a longer round would memorise.
_LEAST_UPHELD = 1 / 3
_LEAST_STEPS_FOR_STRONG = 2000  # in a shorter round, strong augmentation costs more than it gains
_OWN_SHARE, _SHARPENING, _LEAST_CHANCE = 0.7, 2.0, 1e-6
_SURE_SHARE = 4  # one in this many
_FULL_AT_NOISE = 0.1
_TRUSTED_OVER_CHANCE = 6  # among many classes, a right label is often far behind the likeliest, yet well above chance


@dataclass(frozen=True)
class Robust(Method):
    revision: int = 2  # the first had one round

    def loss(self, batch: Batch) -> tf.Tensor:
        strength = tf.clip_by_value((batch.progress - _START) / (_FULL - _START), 0, 1)
        return batch.plain_loss * label_weights(batch.logits, batch.labels, strength)

    def lesson(self, trained: Trained) -> Arrays | None:
        if self.revision == 1 or len(trained.labels) * trained.classes > MOST_SCORES or trained.classes > MOST_CLASSES:
            return None
        beliefs, matrix, least_rate, disagreement = _relabelling(trained)
        if disagreement >= _LEAST_NOISE and least_rate < _LEAST_UPHELD * disagreement:
            say(
                f"The network disagrees with {disagreement:.0%} of the labels, but cannot tell which of them are "
                "wrong, so there is no second round. With few images, transfer and audit find wrong labels better."
            )
            return None
        if least_rate < _LEAST_NOISE:
            doubt = "" if trained.features else " With few images, the network may just have memorised them: see audit."
            say(f"Few labels seem wrong, so there is no second round.{doubt}")
            return None
        say(f"About {doubts(beliefs, trained.labels).mean():.0%} of the training labels seem to be wrong.")
        length = 1.0 if trained.features else LONGER
        is_strong = length * trained.steps >= _LEAST_STEPS_FOR_STRONG
        return {"beliefs": beliefs, "matrix": matrix, "index": trained.index, "plan": np.array([length, is_strong])}

    def next_round(self, lesson: Arrays) -> Method:
        length, is_strong = lesson["plan"].tolist()
        return Relabelled(lesson["beliefs"], lesson["matrix"], lesson["index"], length, bool(is_strong))


@dataclass(frozen=True, eq=False)
class Relabelled(Method):
    """Trains on each image's chances of each class: at first the earlier network's, and then more and more its own.

    Those alone would confirm its mistakes, and the earlier ones alone would hold it back.
    """

    beliefs: np.ndarray
    matrix: np.ndarray  # [true, given]
    index: np.ndarray
    length: float = 1.0
    is_strong: bool = False

    def initial_state(self, examples: int, classes: int) -> dict[str, Any]:
        beliefs = np.zeros((examples, classes), np.float32)
        beliefs[self.index] = self.beliefs
        return {"beliefs": beliefs}

    def loss(self, batch: Batch) -> tf.Tensor:
        evidence = tf.gather(np.log(self.matrix.T.clip(_LEAST_CHANCE), dtype=np.float32), batch.labels)
        own, share = tf.nn.softmax(_SHARPENING * tf.stop_gradient(batch.logits) + evidence), _OWN_SHARE * batch.progress
        return batch.loss_for((1 - share) * batch.state["beliefs"] + share * own)

    def beliefs_for(self, index: np.ndarray) -> np.ndarray:
        return self.beliefs[np.searchsorted(self.index, index)]


def _relabelling(trained: Trained) -> Relabelling:
    """On frozen features, it is the audit's."""
    labels = trained.labels
    if not trained.features or (features := trained.features()).size > MOST_VALUES:
        return relabel(trained.scores(), labels)
    found, beliefs = find_issues(labels, features=features), np.zeros((len(labels), trained.classes), np.float32)
    beliefs[:, found.classes] = found.beliefs
    may_be_clean = found.noise_rate_interval[0] == 0  # all doubts may be the judge's mistakes
    rate = 0.0 if may_be_clean else float(doubts(beliefs, labels).mean())
    return Relabelling(beliefs, transition_matrix(beliefs, labels), rate)


def label_weights(logits: tf.Tensor, labels: tf.Tensor, strength: tf.Tensor) -> tf.Tensor:
    """[N], with a mean of 1: a label's chance over that of a trusted one, to a power from 0 to 1.

    This is generalised cross-entropy (Zhang and Sabuncu 2018) with every label that the network agrees with at full
    weight. The power follows how often it disagrees where it is surest, so on clean labels training stays plain.
    """
    logs = tf.nn.log_softmax(tf.stop_gradient(logits))
    highest = tf.reduce_max(logs, axis=1)
    given = tf.reduce_sum(logs * tf.one_hot(labels, logs.shape[1]), axis=1)
    surest = tf.math.top_k(highest, max(1, logs.shape[0] // _SURE_SHARE)).indices
    noise = tf.reduce_mean(tf.cast(tf.gather(given < highest, surest), tf.float32))
    shortfall = tf.minimum(0.0, given - tf.minimum(highest, math.log(_TRUSTED_OVER_CHANCE / logs.shape[1])))
    return tf.nn.softmax(strength * tf.minimum(1.0, noise / _FULL_AT_NOISE) * shortfall) * logs.shape[0]
