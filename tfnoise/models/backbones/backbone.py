"""What every backbone is, and what the registry holds about one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfnoise.models.convolution import never_alone
from tfnoise.models.layers import BuiltModel, Layer, Random, running_statistics
from tfnoise.runtime.backend import keras, tf


class Backbone(BuiltModel):
    """From [N, H, W, 3] images to [N, `width`] float32 features."""

    width: int

    def __init__(self) -> None:
        super().__init__("backbone")

    def adapt(self, images: np.ndarray) -> None:
        """Sets any weights that come from a sample of standardised training images rather than from training."""

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """The output of each named block, and the `features`."""
        raise NotImplementedError

    def named_weights(self) -> dict[str, keras.Variable]:
        return {weight.name: weight for weight in self.weights}

    def batch_statistics(self) -> dict[str, keras.Variable]:
        """The running means and variances that training keeps up."""
        return running_statistics(self)


class Blocks(Backbone):
    """Named blocks in sequence from standardised pixels, then a `readout` to the features."""

    def __init__(self, blocks: dict[str, Layer], readout: Callable[[tf.Tensor], tf.Tensor], width: int) -> None:
        super().__init__()
        for name, block in blocks.items():
            block.name = name
        self.blocks, self.readout, self.width = list(blocks.values()), readout, width

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return never_alone(self._through_blocks, images)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.activations(images)["features"]

    def _through_blocks(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = {}
        for block in self.blocks:
            images = outputs[block.name] = block(images)
        return outputs | {"features": tf.cast(self.readout(images), tf.float32)}


@dataclass(frozen=True)
class Network:
    build: Callable[[Random], Backbone]
    recipe: str  # the default
    bytes_per_pixel: int  # that a float32 training pass holds for each input pixel, roughly
    imagenet_rate: float = 0.1  # for a batch of 256
    build_wide: Callable[[Random], Backbone] | None = None  # for the recipes that ask for it
