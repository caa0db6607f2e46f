"""A user's Keras model as a backbone."""

import functools
import inspect
import json
import random as python_random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from tfnoise.models.backbones.backbone import Backbone, Network
from tfnoise.models.layers import Random, training_pass
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError
from tfnoise.settings.plug_ins import PlugIn

Shape = tuple[int, int, int]
_BYTES_PER_PIXEL = 3000  # as for the heavier of our own


@dataclass(frozen=True)
class Custom:
    """How to make the model. It is always made for one `shape`, to which images are scaled."""

    make: Callable[[Shape], keras.Model]
    shape: Shape

    @property
    def network(self) -> Network:
        return Network(functools.partial(CustomBackbone, self), "fast", _BYTES_PER_PIXEL)

    def untrained(self) -> Custom:
        return Custom(lambda shape: _cloned(self.make(shape), thaw=True), self.shape)

    @classmethod
    def of(cls, plug_in: PlugIn, height: int, width: int) -> Custom:
        """A function makes a model for images of that size. A ready model keeps any size that it has."""
        found = plug_in.load()
        if not isinstance(found, keras.Model):
            takes_shape = not isinstance(found, type) or "input_shape" in inspect.signature(found).parameters
            return cls(plug_in.guarded(found if takes_shape else lambda _: found()), (height, width, 3))
        if not found.built:
            return cls(lambda _: _cloned(found), (height, width, 3))
        own = getattr(found, "input_shape", None)
        own = own if isinstance(own, tuple) and len(own) == 4 else (None, None, None, 3)
        return cls(lambda _: found, (own[1] or height, own[2] or width, own[3] or 3))

    @classmethod
    def from_architecture(cls, text: str, shape: Shape) -> Custom | None:
        """None if it has layers that Keras does not know. In safe mode, Keras runs no code of the architecture's."""
        custom = cls(lambda _: keras.saving.deserialize_keras_object(json.loads(text), safe_mode=True), shape)
        try:
            return custom if isinstance(custom.make(shape), keras.Model) else None
        except Exception:  # each kind of custom object fails in its own way
            return None


class CustomBackbone(Backbone):
    """It takes pixels in [0, 1]. Feature maps are averaged, and a final softmax classifier is left off."""

    def __init__(self, custom: Custom, random: Random) -> None:
        super().__init__()
        self._shape, images = custom.shape, tf.zeros([2, *custom.shape])
        with _seeded(int(random.integers(2**31))):
            model = _own_copy(custom, images)
        self.architecture = _architecture(model)
        self.model = _without_classifier(model)
        with training_pass(self.model, tf.zeros([2], tf.int64)) as scope:
            features = self.model(images, training=True)
        if not tf.is_tensor(features) or features.shape.rank not in (2, 3, 4):
            shapes = keras.tree.map_structure(lambda one: tuple(one.shape[1:]), features)
            raise UserError(f"The model returns {shapes} for an image, but must return features or feature maps.")
        self.width = features.shape[-1]
        self._statistics = tuple(
            name
            for name, weight in self.named_weights().items()
            if not weight.trainable and "float" in weight.dtype and scope.get_current_value(weight) is not None
        )

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        images = tf.cast(images, tf.float32)
        if images.shape[1:3] != self._shape[:2]:
            images = tf.image.resize(images, self._shape[:2])
        images = images if self._shape[2] == 3 else tf.image.rgb_to_grayscale(images)
        features = tf.cast(self.model(images, training=training), tf.float32)
        return tf.reduce_mean(features, list(range(1, features.shape.rank - 1)))

    def activations(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """A block ends with the last map of each size that a layer with weights gives."""
        leaves = [layer for layer in self.model._flatten_layers() if not isinstance(layer, keras.Model)]
        with recorded(leaves) as calls:
            features = self(images)
        maps = [(layer, output) for layer, output in calls if output.shape.rank == 4]
        sizes = {tuple(output.shape[1:3]) for layer, output in maps if layer.weights}
        last = {tuple(output.shape[1:3]): output for _, output in maps}
        blocks = [last[size] for size in sorted(sizes - {(1, 1)}, reverse=True)]
        return {f"block{number}": block for number, block in enumerate(blocks, start=1)} | {"features": features}

    def named_weights(self) -> dict[str, keras.Variable]:
        """By place: stock layers share bare names, and their numbered ones count every layer in the process."""
        return {f"backbone.{place}": weight for place, weight in enumerate(self.model.weights)}

    def batch_statistics(self) -> dict[str, keras.Variable]:
        weights = self.named_weights()
        return {name: weights[name] for name in self._statistics if self.trainable}


@contextmanager
def recorded(layers: Sequence[keras.Layer]) -> Iterator[list[tuple[keras.Layer, tf.Tensor]]]:
    """The output of each call of these layers, in order. This works in any model, whether or not it is a graph."""
    calls = []

    def record(layer: keras.Layer, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if tf.is_tensor(output := call(*arguments, **options)):
            calls.append((layer, output))
        return output

    for layer in layers:
        vars(layer)["call"] = functools.partial(record, layer, layer.call)
    try:
        yield calls
    finally:
        for layer in layers:
            del vars(layer)["call"]


def _own_copy(custom: Custom, images: tf.Tensor) -> keras.Model:
    """A model that was there before is the user's. Training must leave it alone, and place its own weights."""
    made = []

    def note(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        made.append(variable := create(**options))
        return variable

    with tf.variable_creator_scope(note):
        model = custom.make(custom.shape)
        if not isinstance(model, keras.Model):
            raise UserError(f"The network's function must return a keras.Model, but returned {model!r}.")
    theirs = model.get_weights() if len(made) < len(model.weights) else None
    model = _cloned(model) if theirs else model
    try:
        if isinstance(model, keras.Sequential) and not model.built:
            model.build((None, *custom.shape))  # the first call would fix the size of the batch too
        model(images)
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise UserError(f"The model cannot take images of {custom.shape}: {error}") from error
    if theirs:
        model.set_weights(theirs)
    return model


def _cloned(layer: keras.Layer, thaw: bool = False) -> Any:
    """With new random weights. A layer without any is shared, as a `Lambda` cannot be made from its configuration."""
    if layer.built and not layer.variables:
        return layer
    if isinstance(layer, keras.Sequential | keras.Function):
        return keras.models.clone_model(layer, clone_function=functools.partial(_cloned, thaw=thaw))
    try:
        config, parameters = layer.get_config(), inspect.signature(type(layer).__init__).parameters
        if all(one.kind is not one.VAR_KEYWORD for one in parameters.values()):
            config = {name: value for name, value in config.items() if name in parameters}
        clone = type(layer).from_config(config)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UserError(
            f"{type(layer).__name__} cannot be copied. Give it a get_config that returns its arguments."
        ) from error
    clone.trainable = thaw or layer.trainable
    return clone


def _architecture(model: keras.Model) -> str:
    with suppress(TypeError, ValueError, NotImplementedError), warnings.catch_warnings(action="ignore"):
        return json.dumps(keras.saving.serialize_keras_object(model))
    return "{}"


def _without_classifier(model: keras.Model) -> keras.Model:
    layers = model.layers
    is_softmax = (
        isinstance(layers[-1], keras.layers.Softmax)
        or getattr(layers[-1], "activation", None) is keras.activations.softmax
        if layers
        else False
    )
    dense = next((layer for layer in layers[:-3:-1] if isinstance(layer, keras.layers.Dense)), None)
    if not (is_softmax and dense):
        return model
    if isinstance(model, keras.Sequential):
        return keras.Sequential([keras.Input(model.input_shape[1:]), *layers[: layers.index(dense)]])
    return keras.Model(model.inputs[0], dense.input) if isinstance(model, keras.Function) else model


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras draws its initialisers' seeds from Python's generator, which belongs to the program."""
    state = python_random.getstate()
    python_random.seed(seed)
    try:
        yield
    finally:
        python_random.setstate(state)
