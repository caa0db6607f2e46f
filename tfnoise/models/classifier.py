"""The classifier: a backbone and a head, from RGB pixels in [0, 1] to one score for each named class."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.backend import keras, tf
from tfnoise.data.images import ResizeRule
from tfnoise.errors import UserError, listed
from tfnoise.models.backbones import NETWORKS
from tfnoise.models.heads import Head, OneHotHead, TensorHead
from tfnoise.models.layers import Layer

_CODEBOOK = "head.codebook"


@dataclass(frozen=True)
class Blueprint:
    """With its weights, all that is needed to make a classifier again."""

    model: str
    classes: tuple[str, ...]
    rule: ResizeRule

    def to_json(self) -> dict[str, Any]:
        return {"model": self.model, "classes": list(self.classes), "resize": dataclasses.asdict(self.rule)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Blueprint":
        return cls(content["model"], tuple(content["classes"]), ResizeRule(**content["resize"]))


class Classifier(Layer):
    """Calling it on [N, H, W, 3] float32 gives [N, K] float32 logits. A `codebook` selects the tensor head."""

    def __init__(self, blueprint: Blueprint, codebook: np.ndarray | None = None, seed: int = 0) -> None:
        super().__init__()
        random = np.random.default_rng(seed)
        self.blueprint = blueprint
        self.pixel_mean = self.new_weight("pixel_mean", np.zeros(3), trainable=False)
        self.pixel_std = self.new_weight("pixel_std", np.ones(3), trainable=False)
        self.score_scale = self.new_weight("score_scale", np.ones(()), trainable=False)
        self.backbone = NETWORKS[blueprint.model].build(random)
        self.head: Head = (
            OneHotHead(random, self.backbone.width, len(blueprint.classes))
            if codebook is None
            else TensorHead(random, self.backbone.width, codebook)
        )

    @classmethod
    def from_weights(cls, blueprint: Blueprint, weights: Mapping[str, np.ndarray]) -> "Classifier":
        classifier = cls(blueprint, weights.get(_CODEBOOK))
        assign_weights(classifier.named_weights(), weights)
        return classifier

    def named_weights(self) -> dict[str, keras.Variable]:
        return {weight.name: weight for weight in self.weights}

    def batch_statistics(self) -> dict[str, keras.Variable]:
        """The running means and variances that training keeps up: those of each batch norm that is not frozen."""
        weights = self.named_weights()
        return {
            name: weight
            for name, weight in weights.items()
            if ".running_" in name and weights[f"{name.rpartition('.')[0]}.bias"].trainable
        }

    def adapt(self, pixels: np.ndarray) -> None:
        """Fits the input's standardisation to a sample of uint8 training images."""
        images = pixels.astype(np.float32) / 255
        mean = images.mean(axis=(0, 1, 2), dtype=np.float64)
        std = np.maximum(images.std(axis=(0, 1, 2), dtype=np.float64), 1 / 255)
        self.pixel_mean.assign(mean)
        self.pixel_std.assign(std)
        self.backbone.adapt(((images - mean) / std).astype(np.float32))

    def outputs(self, images: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """What the head's loss and scores take, in float32. `dtype` is the arithmetic on the way there."""
        return self.head(self.backbone(tf.cast(self._standardised(images), dtype)), dtype=dtype)

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """The output of each named block, and the `features` that the head takes."""
        return self.backbone.activations(self._standardised(images))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.head.scores(self.outputs(images)) * self.score_scale.value

    def _standardised(self, images: tf.Tensor) -> tf.Tensor:
        # Broadcasting over an axis of three is slow, so whole rows of pixels are treated at once.
        _, height, width, _ = images.shape
        mean, std = (tf.tile(weight.value, [width]) for weight in (self.pixel_mean, self.pixel_std))
        return tf.reshape((tf.reshape(images, [-1, width * 3]) - mean) * (1 / std), [-1, height, width, 3])


def assign_weights(variables: Mapping[str, keras.Variable], values: Mapping[str, np.ndarray]) -> None:
    if unfit := [
        name for name, one in variables.items() if name not in values or values[name].shape != tuple(one.shape)
    ]:
        raise UserError(f"The weights do not fit the network: these are missing or misshapen: {listed(unfit)}.")
    for name, variable in variables.items():
        variable.assign(values[name])
