"""What every backbone is."""

from collections.abc import Callable

import numpy as np

from tfnoise.models.convolution import never_alone
from tfnoise.models.layers import Layer
from tfnoise.runtime.backend import tf


class Backbone(Layer):
    """Named blocks in sequence from standardised pixels, then a `readout` to [N, `width`] float32 features."""

    def __init__(self, blocks: dict[str, Layer], readout: Callable[[tf.Tensor], tf.Tensor], width: int) -> None:
        super().__init__()
        self.block_names, self.blocks = tuple(blocks), list(blocks.values())
        self.readout, self.width = readout, width

    def adapt(self, images: np.ndarray) -> None:
        """Sets any weights that come from a sample of standardised training images rather than from training."""

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """The output of each block, and the `features`."""
        return never_alone(self._through_blocks, images)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.activations(images)["features"]

    def _through_blocks(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = {}
        for name, block in zip(self.block_names, self.blocks, strict=True):
            images = outputs[name] = block(images)
        return outputs | {"features": tf.cast(self.readout(images), tf.float32)}
