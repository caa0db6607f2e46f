"""Dynamic loss scaling, without which float16 rounds small gradients to zero."""

from collections.abc import Callable

from tfnoise.runtime.backend import tf

_FIRST_SCALE, _STEPS_TO_DOUBLE = 2.0**15, 2000


class LossScale:
    """An overflow skips the step and halves the scale; a long spell without one doubles it."""

    def __init__(self, is_used: bool) -> None:
        self._is_used = is_used
        self._scale, self._finite_steps = tf.Variable(_FIRST_SCALE, False), tf.Variable(0.0, False)

    def state(self) -> dict[str, tf.Variable]:
        return {"optimizer.loss_scale": self._scale, "optimizer.finite_steps": self._finite_steps}

    def scaled(self, loss: tf.Tensor) -> tf.Tensor:
        return loss * self._scale if self._is_used else loss

    def apply(self, update: Callable[[list[tf.Tensor]], None], gradients: list[tf.Tensor]) -> tf.Tensor:
        """Calls `update` with the true gradients. Returns 1 if it skipped that, or else 0."""
        if not self._is_used:
            update(gradients)
            return tf.zeros([])
        scale = tf.identity(self._scale)
        gradients = [gradient / scale for gradient in gradients]
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in gradients])
        tf.cond(is_finite, lambda: update(gradients), lambda: None)
        spell = tf.where(is_finite, self._finite_steps + 1, 0.0)
        self._scale.assign(scale * tf.where(is_finite, tf.where(spell >= _STEPS_TO_DOUBLE, 2.0, 1.0), 0.5))
        self._finite_steps.assign(spell % _STEPS_TO_DOUBLE)
        return tf.cast(~is_finite, tf.float32)
