"""Each training image's loss and prediction in each epoch, as the steps saw them."""

import math

import numpy as np

from tfnoise.data.pipeline import Batches
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError

KEY, NOT_SEEN = ".trace", -1  # no method would give that name to its state
_MOST_RECORDS = 100_000_000  # of 8 bytes, in each checkpoint too


def require_room(steps: int, batch_size: int) -> None:
    if steps * batch_size > _MOST_RECORDS:
        raise UserError(
            f"--trace is limited to {_MOST_RECORDS:,} images times epochs, and this run has {steps * batch_size:,}."
        )


class Trace:
    """A row for each step, so that no two records ever compete for a place. Make it in the strategy's scope."""

    def __init__(self, steps: int, batch_size: int) -> None:
        self.variable = tf.Variable(np.full((steps, batch_size, 2), NOT_SEEN, np.float32), False)

    def record(self, step: tf.Tensor, rows: tf.Tensor) -> None:
        """[batch, 2]: each example's loss and predicted class."""
        tf.raw_ops.ResourceScatterUpdate(resource=self.variable.handle, indices=step[None], updates=rows[None])

    def arrays(self, batches: Batches) -> dict[str, np.ndarray]:
        """`loss` and `predicted` are [epochs, images]."""
        examples, records = batches.examples, self.variable.numpy().reshape(-1, 2)
        table = np.full((math.ceil(len(records) / len(examples)), len(examples), 2), NOT_SEEN, np.float32)
        for epoch, row in enumerate(table):
            seen = records[epoch * len(examples) : (epoch + 1) * len(examples)]
            row[batches.order(epoch)[: len(seen)]] = seen
        return {
            "id": examples.ids.astype(str),
            "label": examples.labels,
            "clean": examples.clean,
            "loss": np.where(table[..., 1] == NOT_SEEN, np.nan, table[..., 0]),
            "predicted": table[..., 1].astype(np.int32),
        }
