"""The classifier: a backbone and a head, from RGB pixels in [0, 1] to one score for each named class."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.data.images import ResizeRule
from tfnoise.models.backbones import NETWORKS
from tfnoise.models.heads import Head, OneHotHead, TensorHead
from tfnoise.models.layers import Layer
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError, listed

_CODEBOOK = "head.codebook"


@dataclass(frozen=True)
class Blueprint:
    """With its weights, all that is needed to make a classifier again."""

    model: str
    classes: tuple[str, ...]
    rule: ResizeRule
    wide: bool = False  # the network's wider form
    mirrors: bool = False  # scores are the mean for an image and its mirror image
    network_size: int | None = None  # the shorter side to which images are scaled inside the classifier

    @property
    def seen(self) -> tuple[int, int]:
        """The height and width that the backbone sees."""
        shorter = min(self.rule.height, self.rule.width)
        factor = (self.network_size or shorter) / shorter
        return round(self.rule.height * factor), round(self.rule.width * factor)

    def to_json(self) -> dict[str, Any]:
        content = dataclasses.asdict(self) | {"classes": list(self.classes), "rule": self.rule.to_json()}
        return {"resize" if name == "rule" else name: value for name, value in content.items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Blueprint":
        options = {name: content[name] for name in ("wide", "mirrors", "network_size") if name in content}
        return cls(content["model"], tuple(content["classes"]), ResizeRule(**content["resize"]), **options)


class Classifier(Layer):
    """Calling it on [N, H, W, 3] float32 gives [N, K] float32 logits. A `codebook` selects the tensor head."""

    def __init__(self, blueprint: Blueprint, codebook: np.ndarray | None = None, seed: int = 0) -> None:
        super().__init__()
        random = np.random.default_rng(seed)
        self.blueprint = blueprint
        self.pixel_mean = self.new_weight("pixel_mean", np.zeros(3), trainable=False)
        self.pixel_std = self.new_weight("pixel_std", np.ones(3), trainable=False)
        self.score_scale = self.new_weight("score_scale", np.ones(()), trainable=False)
        network = NETWORKS[blueprint.model]
        self.backbone = (network.build_wide if blueprint.wide and network.build_wide else network.build)(random)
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
        self.backbone.adapt(self._resized(tf.constant((images - mean) / std, tf.float32)).numpy())

    def outputs(self, images: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """What the head's loss and scores take, in float32. `dtype` is the arithmetic on the way there."""
        return self.head(self.backbone(tf.cast(self._standardised(images), dtype)), dtype=dtype)

    def batch_outputs(self, batch: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """`outputs` for a training batch: pixels from 0 to 255, or the [N, width] features of a frozen backbone."""
        if batch.shape.rank == 2:
            return self.head(batch, dtype=dtype)
        return self.outputs(tf.cast(batch, tf.float32) / 255, dtype)

    def features(self, images: tf.Tensor) -> tf.Tensor:
        return self.backbone(self._standardised(images))

    def feature_scores(self, features: tf.Tensor) -> tf.Tensor:
        return self.head.scores(self.head(features)) * self.score_scale.value

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """The output of each named block, and the `features` that the head takes."""
        return self.backbone.activations(self._standardised(images))

    def call(self, images: tf.Tensor) -> tf.Tensor:
        scores = self.feature_scores(self.features(images))
        if self.blueprint.mirrors:
            return (scores + self.feature_scores(self.features(tf.reverse(images, [2])))) / 2
        return scores

    def _standardised(self, images: tf.Tensor) -> tf.Tensor:
        # Broadcasting over an axis of three is slow, so whole rows of pixels are treated at once.
        _, height, width, _ = images.shape
        mean, std = (tf.tile(weight.value, [width]) for weight in (self.pixel_mean, self.pixel_std))
        rows = (tf.reshape(images, [-1, width * 3]) - mean) * (1 / std)
        return self._resized(tf.reshape(rows, [-1, height, width, 3]))

    def _resized(self, images: tf.Tensor) -> tf.Tensor:
        if self.blueprint.network_size is None:
            return images
        seen = self.blueprint.seen
        return tf.image.resize(images, seen, antialias=seen[0] < images.shape[1])


def assign_weights(variables: Mapping[str, keras.Variable], values: Mapping[str, np.ndarray]) -> None:
    if unfit := [
        name for name, one in variables.items() if name not in values or values[name].shape != tuple(one.shape)
    ]:
        raise UserError(f"The weights do not fit the network: these are missing or misshapen: {listed(unfit)}.")
    for name, variable in variables.items():
        variable.assign(values[name])
