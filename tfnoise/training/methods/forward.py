"""Forward correction (Patrini et al. 2017): the network's chances pass through the transition matrix."""

from dataclasses import dataclass, field

import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.runtime.backend import tf
from tfnoise.training.methods.method import Arrays, Batch, Method, Trained

_ANCHOR_QUANTILE, _LEAST_FOR_A_QUANTILE = 0.97, 1000  # images for each class; the paper's CIFAR-100 has too few


@dataclass(frozen=True)
class Forward(Method):
    """Without a `matrix`, this round is plain, and estimates one for the next."""

    forward_matrix: str
    matrix: np.ndarray | None = field(default=None, compare=False)  # [true, given]

    def loss(self, batch: Batch) -> tf.Tensor:
        if self.matrix is None:
            return batch.plain_loss
        columns = tf.math.log(tf.gather(self.matrix.T.astype(np.float32), batch.labels))
        return -tf.reduce_logsumexp(tf.nn.log_softmax(batch.logits) + columns, axis=1)

    def lesson(self, trained: Trained) -> Arrays | None:
        return {"matrix": anchor_matrix(softmax(trained.scores()))} if self.matrix is None else None

    def next_round(self, lesson: Arrays) -> Method:
        return Forward(self.forward_matrix, lesson["matrix"].clip(np.finfo(np.float32).tiny))


def anchor_matrix(chances: np.ndarray) -> np.ndarray:
    """A class's row is the [N, K] chances of each given label on an image that is almost surely of that class."""
    count, classes = chances.shape
    place = int(_ANCHOR_QUANTILE * count) if count >= _LEAST_FOR_A_QUANTILE * classes else count - 1
    return chances[np.argpartition(chances, place, axis=0)[place]]
