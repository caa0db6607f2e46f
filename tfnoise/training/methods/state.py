"""A method's state for each example, kept equal on every replica."""

import numpy as np

from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError, listed
from tfnoise.training.methods.method import Method

MOST_STATE = 250_000_000  # 1 GB, on each device and in each checkpoint


class ExampleState:
    def __init__(self, method: Method, examples: int, classes: int) -> None:
        arrays = {name: np.asarray(rows, np.float32) for name, rows in method.initial_state(examples, classes).items()}
        if (size := sum(rows.size for rows in arrays.values())) > MOST_STATE:
            raise UserError(f"A method's state is limited to {MOST_STATE:,} values, and this one needs {size:,}.")
        if misshapen := [name for name, rows in arrays.items() if rows.shape[:1] != (examples,)]:
            raise UserError(f"The method's {listed(misshapen)} must have a row for each of the {examples} examples.")
        self.variables = {name: tf.Variable(rows, False) for name, rows in arrays.items()}

    def rows(self, index: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: tf.gather(variable, index) for name, variable in self.variables.items()}

    def update(self, index: tf.Tensor, rows: dict[str, tf.Tensor]) -> None:
        """With the whole step's examples. One that comes twice, where two epochs meet, keeps its later row."""
        places = tf.range(tf.shape(index)[0])
        last = tf.reduce_max(tf.where(index[:, None] == index, places, 0), axis=1)
        for name, variable in self.variables.items():
            tf.raw_ops.ResourceScatterUpdate(
                resource=variable.handle, indices=index, updates=tf.gather(rows[name], last)
            )


def in_place(rows: tf.Tensor, part: tf.Tensor, parts: int) -> tf.Tensor:
    """One part's rows among zeros for the others, so that a sum over micro-batches and replicas gathers them."""
    is_mine = tf.reshape(tf.range(parts, dtype=part.dtype) == part, [parts, *[1] * rows.shape.rank])
    return tf.reshape(tf.where(is_mine, rows, tf.zeros_like(rows)), [-1, *rows.shape[1:]])
