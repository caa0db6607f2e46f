"""Training through wrong labels: the less likely the network finds a label, the less it counts."""

import math

from tfnoise.runtime.backend import tf
from tfnoise.training.methods.method import Batch, Method

_START, _FULL = 0.03, 0.15  # shares of the run; before them the network has no opinion
_SURE_SHARE = 4  # one in this many
_FULL_AT_NOISE = 0.1
_TRUSTED_OVER_CHANCE = 6  # among many classes, a right label is often far behind the likeliest, yet well above chance


class Robust(Method):
    def loss(self, batch: Batch) -> tf.Tensor:
        strength = tf.clip_by_value((batch.progress - _START) / (_FULL - _START), 0, 1)
        return batch.plain_loss * label_weights(batch.logits, batch.labels, strength)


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
