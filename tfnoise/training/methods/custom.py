"""Finds a method, which may be a user's loss or class, and checks what it returns."""

import copy
from collections.abc import Callable

from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.choices import METHODS
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.training.methods.method import Batch, Method


class FromLoss(Method):
    """A Keras loss of one-hot labels and logits."""

    def __init__(self, loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> None:
        self._loss = loss.call if isinstance(loss, keras.losses.Loss) else loss  # before its mean over the batch

    def loss(self, batch: Batch) -> tf.Tensor:
        return self._loss(batch.one_hot, batch.logits)


def method_for(choice: str) -> Method:
    found = METHODS[choice]
    if not isinstance(choice, PlugIn):
        return found()
    found = choice.guarded(found)() if isinstance(found, type) else found
    method = copy.copy(found) if isinstance(found, Method) else FromLoss(found)
    vars(method)["loss"] = choice.guarded(method.loss)
    return method


def losses_and_state(method: Method, batch: Batch) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    """[N] losses, and all the state's new rows."""
    found = method.loss(batch)
    losses, changed = found if isinstance(found, tuple) else (found, {})
    if not tf.is_tensor(losses) or not losses.shape.is_compatible_with(batch.labels.shape[: losses.shape.rank]):
        raise UserError(f"A loss must be a tensor with one value for each example, but is {losses!r}.")
    if strangers := [
        name
        for name, rows in changed.items()
        if name not in batch.state or not batch.state[name].shape.is_compatible_with(rows.shape)
    ]:
        raise UserError(f"The method returns {listed(strangers)}, which initial_state lacks or gives in another shape.")
    state = batch.state | {name: tf.stop_gradient(tf.cast(rows, tf.float32)) for name, rows in changed.items()}
    losses = tf.cast(losses, tf.float32)
    return losses if losses.shape.rank else tf.fill(tf.shape(batch.labels), losses), state
