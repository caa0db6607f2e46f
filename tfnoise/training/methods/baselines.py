"""The standard methods for noisy labels, each as its paper defines it. Their fields are their flags."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.models.heads import smooth_l1
from tfnoise.runtime.backend import tf
from tfnoise.training.methods.method import Batch, Method

_LOG_OF_ZERO, _LEAST_CHANCE = -4.0, 1e-4
_SQUARED_UNIT = 4  # the logit that stands for an output of 1, over the root of the number of classes


def _log_chance(batch: Batch) -> tf.Tensor:
    """Of each example's label."""
    return tf.reduce_sum(batch.one_hot * tf.nn.log_softmax(batch.logits), axis=1)


@dataclass(frozen=True)
class GeneralisedCrossEntropy(Method):
    """Zhang and Sabuncu 2018."""

    gce_q: float

    def loss(self, batch: Batch) -> tf.Tensor:
        return (1 - tf.exp(self.gce_q * _log_chance(batch))) / self.gce_q


@dataclass(frozen=True)
class SymmetricCrossEntropy(Method):
    """Wang et al. 2019."""

    sce_alpha: float
    sce_beta: float

    def loss(self, batch: Batch) -> tf.Tensor:
        log_chance = _log_chance(batch)
        return -self.sce_alpha * log_chance - self.sce_beta * _LOG_OF_ZERO * (1 - tf.exp(log_chance))


@dataclass(frozen=True)
class EarlyLearning(Method):
    """Early-learning regularisation (Liu et al. 2020), which holds each prediction to its own running mean."""

    elr_lambda: float
    elr_beta: float

    def initial_state(self, examples: int, classes: int) -> dict[str, Any]:
        return {"target": np.broadcast_to(np.float32(0), (examples, classes))}

    def loss(self, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        chances = tf.nn.softmax(batch.logits)
        target = self.elr_beta * batch.state["target"] + (1 - self.elr_beta) * tf.stop_gradient(chances)
        apart = tf.maximum(1 - tf.reduce_sum(chances * target, axis=1), _LEAST_CHANCE)
        return self.elr_lambda * tf.math.log(apart) - _log_chance(batch), {"target": target}


@dataclass(frozen=True)
class CoTeaching(Method):
    """Han et al. 2018: each of two networks learns from the examples on which the other has the smallest loss."""

    forget_rate: float
    forget_ramp: float
    has_peer = True

    def loss(self, batch: Batch) -> tf.Tensor:
        size, theirs = batch.labels.shape[0], batch.peer_loss
        forgotten = self.forget_rate * tf.minimum(batch.progress / self.forget_ramp, 1.0)
        kept = tf.maximum(1.0, tf.round((1 - forgotten) * size))
        is_before = (theirs < theirs[:, None]) | ((theirs == theirs[:, None]) & np.tri(size, k=-1, dtype=bool))
        ranks = tf.reduce_sum(tf.cast(is_before, tf.float32), axis=1)
        return batch.plain_loss * tf.where(ranks < kept, size / kept, 0.0)


@dataclass(frozen=True)
class Mixup(Method):
    """Zhang et al. 2018."""

    mixup_alpha: float = 1.0


class SquaredError(Method):
    """One-hot labels under the loss of tensor labels, as a control for them (Hui and Belkin 2021).

    The recipes' steps are sized for logits. Among many classes, they would swamp outputs that run only from 0 to 1.
    """

    def loss(self, batch: Batch) -> tf.Tensor:
        unit = _SQUARED_UNIT * batch.logits.shape[1] ** 0.5
        return unit**2 * smooth_l1(batch.logits / unit - batch.one_hot)
