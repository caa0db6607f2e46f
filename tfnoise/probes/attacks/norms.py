"""The two threat models. Images are [N, H, W, 3] float32 in [0, 1]."""

from typing import Protocol

from tfnoise.runtime.backend import tf

_AXES = [1, 2, 3]
_ROUNDING = 2.0**-24  # the most that float32 moves a pixel; a ball is shrunk by this so that results stay inside


class Norm(Protocol):
    def steepest(self, gradient: tf.Tensor) -> tf.Tensor:
        """The change of size 1 that climbs a linear function most."""

    def project(self, images: tf.Tensor, origins: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        """Brings images within ε of their origins, and into [0, 1]."""

    def draw(self, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """A random change of size at most 1."""


class Linf:
    def steepest(self, gradient: tf.Tensor) -> tf.Tensor:
        return tf.sign(gradient)

    def project(self, images: tf.Tensor, origins: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        reach = tf.maximum(epsilon - 2 * _ROUNDING, 0.0)
        return tf.clip_by_value(origins + tf.clip_by_value(images - origins, -reach, reach), 0.0, 1.0)

    def draw(self, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, seed, -1.0, 1.0)


class L2:
    def steepest(self, gradient: tf.Tensor) -> tf.Tensor:
        # Dividing by the largest entry first keeps the squares of a tiny or a huge gradient in range.
        gradient = tf.math.divide_no_nan(gradient, tf.reduce_max(tf.abs(gradient), _AXES, keepdims=True))
        return tf.math.divide_no_nan(gradient, length(gradient))

    def project(self, images: tf.Tensor, origins: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        reach = tf.maximum(epsilon * (1 - 1e-5) - _ROUNDING * origins.shape[1:].num_elements() ** 0.5, 0.0)
        change = images - origins
        share = tf.minimum(1.0, tf.math.divide_no_nan(reach, length(change)))
        return tf.clip_by_value(origins + share * change, 0.0, 1.0)

    def draw(self, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.steepest(tf.random.stateless_normal(shape, seed))


def length(values: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(values), _AXES, keepdims=True))


LINF, EUCLIDEAN = Linf(), L2()
