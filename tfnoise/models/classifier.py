"""The classifier: a backbone and a head, from RGB pixels in [0, 1] to one score for each named class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfnoise.data.images import ResizeRule
from tfnoise.models.backbones.backbone import Network
from tfnoise.models.backbones.custom import Custom, CustomBackbone
from tfnoise.models.backbones.vit import Shape
from tfnoise.models.heads import Head, OneHotHead, TensorHead
from tfnoise.models.layers import BuiltModel, running_statistics, training_pass
from tfnoise.models.resampling import linear, resized
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.choices import NETWORKS

CUSTOM_SHAPE = "custom_shape"
_LEEWAY = 0.5  # for pixels beyond 0 and 1, as an unclipped perturbation has
_IMAGES_CHECKED = 64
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
    custom: Custom | None = None  # for a user's model, which `model` then only names
    transformer: Shape | None = None  # likewise, for a pretrained transformer

    @property
    def network(self) -> Network:
        own = self.custom or self.transformer
        return own.network if own else NETWORKS[self.model]

    @property
    def seen(self) -> tuple[int, int]:
        """The height and width that the backbone sees."""
        if self.custom:
            return self.custom.shape[:2]
        shorter = min(self.rule.height, self.rule.width)
        factor = (self.network_size or shorter) / shorter
        rounded: Callable[[float], int] = self.transformer.fitting if self.transformer else round
        return rounded(self.rule.height * factor), rounded(self.rule.width * factor)

    def to_json(self) -> dict[str, Any]:
        content = vars(self) | {"classes": list(self.classes), "rule": self.rule.to_json()}
        del content["custom"]
        if not self.transformer:
            del content["transformer"]
        shape = {CUSTOM_SHAPE: self.custom.shape} if self.custom else {}
        return {"resize" if name == "rule" else name: value for name, value in content.items()} | shape

    @classmethod
    def from_json(cls, content: Mapping[str, Any], custom: Custom | None = None) -> Blueprint:
        options = {name: content[name] for name in ("wide", "mirrors", "network_size") if name in content}
        options["transformer"] = Shape(*content["transformer"]) if content.get("transformer") else None
        return cls(
            content["model"], tuple(content["classes"]), ResizeRule(**content["resize"]), **options, custom=custom
        )


class TrainingOutputs(NamedTuple):
    outputs: tf.Tensor
    statistics: dict[str, tf.Tensor]  # of this batch, by the name of the weight that tracks each
    penalties: list[tf.Tensor]  # a user's regularisers


@keras.saving.register_keras_serializable("tfnoise")
class Classifier(BuiltModel):
    """From [N, H, W, 3] in [0, 1], or uint8, to [N, K] float32 logits. A `codebook` selects the tensor head."""

    def __init__(self, blueprint: Blueprint, codebook: np.ndarray | None = None, seed: int = 0) -> None:
        super().__init__("classifier")
        random = np.random.default_rng(seed)
        self.blueprint = blueprint
        self.pixel_mean = self.new_weight("pixel_mean", np.zeros(3), trainable=False)
        self.pixel_std = self.new_weight("pixel_std", np.ones(3), trainable=False)
        self.score_scale = self.new_weight("score_scale", np.ones(()), trainable=False)
        network = blueprint.network
        self.backbone = (network.build_wide if blueprint.wide and network.build_wide else network.build)(random)
        self.head: Head = (
            OneHotHead(random, self.backbone.width, len(blueprint.classes))
            if codebook is None
            else TensorHead(random, self.backbone.width, codebook)
        )

    @classmethod
    def from_weights(cls, blueprint: Blueprint, weights: Mapping[str, np.ndarray]) -> Classifier:
        classifier = cls(blueprint, weights.get(_CODEBOOK))
        assign_weights(classifier.named_weights() if blueprint.classes else classifier.backbone_weights(), weights)
        return classifier

    def get_config(self) -> dict[str, Any]:
        return {
            "blueprint": self.blueprint.to_json(),
            "codebook": tuple(self.head.codebook.shape) if isinstance(self.head, TensorHead) else None,
            "architecture": self.backbone.architecture if isinstance(self.backbone, CustomBackbone) else None,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Classifier:
        about, architecture = config["blueprint"], config["architecture"]
        custom = Custom.from_architecture(architecture, tuple(about[CUSTOM_SHAPE])) if architecture else None
        if architecture and not custom:
            raise ValueError("its backbone has custom layers, which must be in a keras.saving.custom_object_scope")
        return cls(Blueprint.from_json(about, custom), np.zeros(config["codebook"]) if config["codebook"] else None)

    def predict(self, x: Any, *arguments: Any, **options: Any) -> np.ndarray:
        if isinstance(x, np.ndarray) or tf.is_tensor(x):
            checked_images(x[:: max(1, len(x) // _IMAGES_CHECKED)])
        return super().predict(x, *arguments, **options)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], len(self.blueprint.classes)

    def backbone_weights(self) -> dict[str, keras.Variable]:
        """The input's standardisation belongs with the backbone that was trained on it."""
        return {"pixel_mean": self.pixel_mean, "pixel_std": self.pixel_std} | self.backbone.named_weights()

    def named_weights(self) -> dict[str, keras.Variable]:
        return self.backbone_weights() | {weight.name: weight for weight in (self.score_scale, *self.head.weights)}

    def take_backbone(self, source: Classifier) -> Classifier:
        assign_weights(self.backbone_weights(), {name: one.numpy() for name, one in source.backbone_weights().items()})
        return self

    def batch_statistics(self) -> dict[str, keras.Variable]:
        """The running means and variances that training keeps up: those of each batch norm that is not frozen."""
        return self.backbone.batch_statistics() | running_statistics(self.head)

    def adapt(self, pixels: np.ndarray) -> None:
        """Fits the input's standardisation to a sample of uint8 training images."""
        if self.blueprint.custom:  # it does its own
            return
        images = pixels.astype(np.float32) / 255
        mean = images.mean(axis=(0, 1, 2), dtype=np.float64)
        std = np.maximum(images.std(axis=(0, 1, 2), dtype=np.float64), 1 / 255)
        self.pixel_mean.assign(mean)
        self.pixel_std.assign(std)
        self.backbone.adapt(self._resized(tf.constant((images - mean) / std, tf.float32)).numpy())

    def outputs(self, images: tf.Tensor, dtype: tf.DType = tf.float32, training: bool = False) -> tf.Tensor:
        """What the head's loss and scores take, in float32. `dtype` is the arithmetic on the way there."""
        features = self.backbone(tf.cast(self._standardised(images), dtype), training=training)
        return self.head(features, training=training, dtype=dtype)

    def training_outputs(self, batch: tf.Tensor, dtype: tf.DType, seed: tf.Tensor) -> TrainingOutputs:
        """Of pixels from 0 to 255, or the [N, width] features of a frozen backbone. No state changes."""
        with training_pass(self, seed) as scope:
            if batch.shape.rank == 2:
                outputs = self.head(batch, training=True, dtype=dtype)
            else:
                outputs = self.outputs(tf.cast(batch, tf.float32) / 255, dtype, training=True)
            statistics = {name: tf.convert_to_tensor(weight) for name, weight in self.batch_statistics().items()}
        penalties = [*scope.losses, *(one.regularizer(one.value) for one in self.trainable_weights if one.regularizer)]
        return TrainingOutputs(outputs, statistics, [tf.cast(one, tf.float32) for one in penalties])

    def features(self, images: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
        return self.backbone(tf.cast(self._standardised(images), dtype))

    def feature_scores(self, features: tf.Tensor) -> tf.Tensor:
        return self.head.scores(self.head(features)) * self.score_scale.value

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """The output of each named block, and the `features` that the head takes."""
        return self.backbone.activations(self._standardised(images))

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        images = tf.cast(images, tf.float32) / 255 if images.dtype == tf.uint8 else tf.cast(images, tf.float32)
        scores = self.feature_scores(self.features(images))
        if self.blueprint.mirrors and not training:
            return (scores + self.feature_scores(self.features(tf.reverse(images, [2])))) / 2
        return scores

    def _standardised(self, images: tf.Tensor) -> tf.Tensor:
        # Broadcasting over an axis of three is slow, so whole rows of pixels are treated at once.
        _, height, width, _ = images.shape
        mean, std = (tf.tile(weight.value, [width]) for weight in (self.pixel_mean, self.pixel_std))
        rows = (tf.reshape(images, [-1, width * 3]) - mean) * (1 / std)
        return self._resized(tf.reshape(rows, [-1, height, width, 3]))

    def _resized(self, images: tf.Tensor) -> tf.Tensor:
        if self.blueprint.transformer:
            return resized(images, self.blueprint.seen)
        if self.blueprint.network_size is None and not (
            self.blueprint.custom and images.shape[1] > self.blueprint.seen[0]
        ):
            return images
        seen = self.blueprint.seen
        # TensorFlow's antialiased resizing has no kernel for a GPU or for XLA.
        return resized(images, seen, linear) if seen[0] < images.shape[1] else tf.image.resize(images, seen)


def assign_weights(variables: Mapping[str, keras.Variable], values: Mapping[str, np.ndarray]) -> None:
    if unfit := [
        name for name, one in variables.items() if name not in values or values[name].shape != tuple(one.shape)
    ]:
        raise UserError(f"The weights do not fit the network: these are missing or misshapen: {listed(unfit)}.")
    for name, variable in variables.items():
        variable.assign(values[name])


def checked_images(images: Any) -> tf.Tensor:
    """As float32 in [0, 1]. Floats up to 255 would score at chance without a sign."""
    images = tf.convert_to_tensor(images)
    if images.shape.rank != 4 or images.shape[3] != 3:
        raise UserError(f"Images must have the shape [N, height, width, 3], but have {list(images.shape)}.")
    images = tf.cast(images, tf.float32) / (255 if images.dtype == tf.uint8 else 1)
    low, high = float(tf.reduce_min(images)), float(tf.reduce_max(images))
    if low < -_LEEWAY or high > 1 + _LEEWAY:
        raise UserError(f"Pixels must be from 0 to 1, or uint8, but these run from {low:g} to {high:g}.")
    return images
