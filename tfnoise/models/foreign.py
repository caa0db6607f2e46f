"""Classifiers that tfnoise did not make: SavedModels and Keras models."""

import dataclasses
import zipfile
from pathlib import Path

import numpy as np

from tfnoise.data.images import ResizeRule
from tfnoise.models import export
from tfnoise.models.backbones.custom import recorded
from tfnoise.models.classifier import Classifier
from tfnoise.models.model import Function, Model
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute, comma_list
from tfnoise.settings.probes import ModelSettings
from tfnoise.storage.tables import read_text


def read_saved_model(path: Path) -> tuple[Function, tf.TensorSpec]:
    try:
        with export.plain_path(path) as place:
            loaded = tf.saved_model.load(str(place))
        key = "serving_default" if "serving_default" in loaded.signatures else "serve"
        ((argument, spec),) = loaded.signatures[key].structured_input_signature[1].items()
        (output,) = loaded.signatures[key].structured_outputs
    except (KeyError, IndexError, ValueError, OSError, RuntimeError, tf.errors.OpError) as error:
        raise UserError(
            f"{path} is damaged, or is not a SavedModel whose serving signature has one input and one output: {error}"
        ) from error
    return lambda images: loaded.signatures[key](**{argument: images})[output], spec


def read_keras_file(path: Path) -> keras.Model:
    try:
        with zipfile.ZipFile(path) as archive:  # Keras reads the weights without their checksum
            if member := archive.testzip():
                raise ValueError(f"its {member} is damaged")
        return keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, AttributeError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"{path} cannot be loaded ({reason}). If it has custom or Lambda layers, give a SavedModel from "
            "model.export or, as a backbone, FILE.py:NAME of a function that loads it."
        ) from error


def wrap_classifier(classifier: Classifier) -> Model:
    """One that the user gave, in place of a run."""
    return dataclasses.replace(Model.of(classifier), original=classifier)


def wrap_keras(model: keras.Model, settings: ModelSettings) -> Model:
    if isinstance(model, Classifier):
        return wrap_classifier(model)
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, 3))]
    if inputs[1:]:
        raise UserError(f"The model has {len(inputs)} inputs, but must take only images.")
    spec = tf.TensorSpec(inputs[0].shape, inputs[0].dtype)
    return wrap_foreign(lambda images: model(images, training=False), spec, model, settings)


def wrap_foreign(function: Function, spec: tf.TensorSpec, graph: keras.Model | None, settings: ModelSettings) -> Model:
    """Wraps a user's model so that it takes RGB in [0, 1] and gives logits."""
    if spec.shape.rank != 4 or spec.shape[3] not in (1, 3) or spec.shape[0] is not None:
        raise UserError(f"The model takes {spec.shape}, but must take images as [None, height, width, 1 or 3].")
    height, width = (side or settings.image_size for side in spec.shape[1:3])
    if not height or not width:
        raise UserError("The model takes images of any size. Say which with --image_size.")
    low, high = _input_range(settings.input_range)

    def inputs(images: tf.Tensor) -> tf.Tensor:
        images = (images if spec.shape[3] == 3 else tf.image.rgb_to_grayscale(images)) * (high - low) + low
        return tf.cast(tf.round(images) if spec.dtype.is_integer else images, spec.dtype)

    def raw(images: tf.Tensor) -> tf.Tensor:
        return tf.cast(function(inputs(images)), tf.float32)

    def activations(images: tf.Tensor) -> dict[str, tf.Tensor]:
        with recorded(graph.layers if graph else ()) as calls:
            function(inputs(images))
        return {layer.name: output for layer, output in calls if output.shape.rank in (2, 4)}

    sample = raw(tf.random.stateless_uniform([4, height, width, 3], [0, 0])).numpy()
    if sample.ndim != 2 or sample.shape[1] < 2:
        raise UserError(f"The model returns {sample.shape[1:]} for an image, but must return one score for each class.")
    classes = _class_names(settings.classes, sample.shape[1])
    model = Model(
        raw,
        classes,
        ResizeRule(height, width),
        activations=None if graph is None else activations,
        has_names=bool(settings.classes),
        original=graph,
    )
    if (sample >= 0).all() and np.allclose(sample.sum(axis=1), 1, atol=1e-3):
        say("The model ends in a softmax, so its scores are taken to be the logarithms of its outputs.")
        return dataclasses.replace(model, function=lambda images: tf.math.log(tf.maximum(raw(images), 1e-37)))
    return model


def _input_range(text: str | None) -> tuple[float, float]:
    """There is no default: a wrong guess would give confident nonsense."""
    try:
        low, high = map(float, (text or "").split(","))
    except ValueError as error:
        raise UserError("Say which pixels the model expects: --input_range=0,1 or 0,255 or -1,1.") from error
    if not low < high:
        raise UserError(f"--input_range={text} must go from low to high, as 0,255 does.")
    return low, high


def read_class_names(text: str) -> tuple[str, ...]:
    written = comma_list(text) if "," in text else read_text(absolute(text)).splitlines()
    return tuple(filter(None, map(str.strip, written)))


def _class_names(text: str | None, count: int) -> tuple[str, ...]:
    if text is None:
        return tuple(map(str, range(count)))
    names = read_class_names(text)
    if len(set(names)) != count or len(names) != count:
        raise UserError(
            f"--classes has {len(set(names))} different names in {len(names)}, but the model gives {count} scores."
        )
    return names
