"""Makes a method of a user's loss or class, and checks what any method returns."""

import copy
from typing import Any

from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.training.methods.method import Batch, Method

_OF_PROBABILITIES = ("crossentropy", "kl_divergence", "poisson", "dice", "tversky")


class FromLoss(Method):
    """A Keras loss. One of Keras's own that was made for probabilities or for class numbers is given those."""

    def __init__(self, loss: Any) -> None:
        is_object = isinstance(loss, keras.losses.Loss)
        self._loss = loss.call if is_object else loss  # before its mean over the batch
        function = getattr(loss, "fn", None) or getattr(loss, "func", loss)
        name = getattr(function, "__name__", "") if getattr(function, "__module__", "").startswith("keras") else ""
        from_logits = getattr(loss, "from_logits", getattr(loss, "keywords", {}).get("from_logits", False))
        self._takes_chances = not from_logits and any(word in name for word in _OF_PROBABILITIES)
        self._is_sparse = name.startswith("sparse")

    def loss(self, batch: Batch) -> tf.Tensor:
        outputs = tf.nn.softmax(batch.logits) if self._takes_chances else batch.logits
        return self._loss(batch.labels if self._is_sparse else batch.one_hot, outputs)


def users_method(choice: PlugIn) -> Method:
    found = choice.load()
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
