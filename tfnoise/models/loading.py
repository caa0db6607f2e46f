"""Opens whatever `--model_dir` names as one kind of thing."""

import dataclasses
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.images import ResizeRule
from tfnoise.models import export, pretrained, runs
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.probes import ModelSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import fingerprint, read_json
from tfnoise.storage.tables import read_text

Function = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Model:
    """`scores` maps [N, H, W, 3] float32 in [0, 1] to [N, K] logits, in inference mode."""

    scores: Function
    classes: tuple[str, ...]
    rule: ResizeRule
    classifier: Classifier | None = None  # with features, named blocks and its own loss; a user's model has none
    run: dict[str, Any] | None = None  # what `run.json` says
    path: Path = Path()
    # From images to the outputs of named blocks, or of a `.keras` file's layers; a SavedModel has none.
    activations: Callable[[tf.Tensor], dict[str, tf.Tensor]] | None = None
    has_names: bool = True  # or its classes only count its outputs

    @property
    def run_folder(self) -> Path | None:
        """Also of a run's export, while that lies in it."""
        folder = self.path.parent if self.path.name == run_files.SAVED_MODEL else self.path
        return folder if (folder / run_files.DESCRIPTION).exists() else None

    @property
    def stamp(self) -> str:
        """Changes when its files do."""
        kinds = (".safetensors", ".keras", ".pb", ".index")
        paths = [self.path, *self.path.glob("*"), *self.path.glob("variables/*")]
        return fingerprint(sorted((str(path), path.stat().st_mtime_ns) for path in paths if path.suffix in kinds))

    @property
    def seen(self) -> tuple[int, int]:
        return self.classifier.blueprint.seen if self.classifier else (self.rule.height, self.rule.width)

    def ours(self, purpose: str) -> Classifier:
        if self.classifier is None:
            raise UserError(
                f"{purpose} needs a run or ImageNet weights, but {self.path} offers only scores. "
                "For a run, give its folder rather than its saved_model."
            )
        return self.classifier


def load_model(settings: ModelSettings) -> Model:
    name = settings.model_dir or ""
    path = (
        pretrained.download(name.removeprefix(pretrained.PREFIX))
        if name.startswith(pretrained.PREFIX)
        else absolute(name)
    )
    return dataclasses.replace(_open(path, settings), path=path)


def _open(path: Path, settings: ModelSettings) -> Model:
    if (path / run_files.DESCRIPTION).exists():
        return dataclasses.replace(as_model(runs.load_run(path)), run=read_json(path / run_files.DESCRIPTION))
    if (path / pretrained.WEIGHTS).exists():
        return as_model(pretrained.load_pretrained(path))
    if (path / export.DESCRIPTION).exists():
        blueprint = Blueprint.from_json(read_json(path / export.DESCRIPTION))
        return Model(_saved_model(path)[0], blueprint.classes, blueprint.rule)
    if (path / "saved_model.pb").exists():
        return _foreign(*_saved_model(path), None, settings)
    if path.suffix.lower() == ".keras" and path.is_file():
        return _foreign(*_keras_file(path), settings)
    raise UserError(
        f"--model_dir: {path} {'is not a model' if path.exists() else 'does not exist'}. Give a run's folder, a "
        f"SavedModel, a .keras file, or ImageNet weights such as {pretrained.PREFIX}timm/resnet50.tv_in1k."
    )


def as_model(classifier: Classifier) -> Model:
    blueprint = classifier.blueprint
    return Model(classifier, blueprint.classes, blueprint.rule, classifier, activations=classifier.activations)


def _saved_model(path: Path) -> tuple[Function, tf.TensorSpec]:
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


def _keras_file(path: Path) -> tuple[Function, tf.TensorSpec, keras.Model]:
    try:
        with zipfile.ZipFile(path) as archive:  # Keras reads the weights without their checksum
            if member := archive.testzip():
                raise ValueError(f"its {member} is damaged")
        model = keras.saving.load_model(path, compile=False)
        (only_input,) = model.inputs
    except (ValueError, TypeError, AttributeError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"{path} cannot be loaded as a model with one input ({reason}). Try a SavedModel from model.export."
        ) from error
    return lambda images: model(images, training=False), tf.TensorSpec(only_input.shape, only_input.dtype), model


def _foreign(function: Function, spec: tf.TensorSpec, graph: keras.Model | None, settings: ModelSettings) -> Model:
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
        return _layer_outputs(graph)(inputs(images), training=False)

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
    )
    if (sample >= 0).all() and np.allclose(sample.sum(axis=1), 1, atol=1e-3):
        say("The model ends in a softmax, so its scores are taken to be the logarithms of its outputs.")
        return dataclasses.replace(model, scores=lambda images: tf.math.log(tf.maximum(raw(images), 1e-37)))
    return model


def _layer_outputs(model: keras.Model) -> keras.Model:
    """The same model, giving each top-level layer's output where that is a vector or a map."""
    outputs = {}

    def recorded(layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
        output = layer(*arguments, **options)
        if isinstance(output, keras.KerasTensor) and output.ndim in (2, 4):
            outputs[layer.name] = output
        return output

    # A nested model's own `output` belongs to its inner graph, so the layers are called again on a new input.
    graph = keras.Model(model.inputs[0], model.outputs[0])
    copy = keras.models.clone_model(graph, clone_function=lambda layer: layer, call_function=recorded)
    return keras.Model(copy.inputs[0], outputs)


def _input_range(text: str | None) -> tuple[float, float]:
    """There is no default: a wrong guess would give confident nonsense."""
    try:
        low, high = map(float, (text or "").split(","))
    except ValueError as error:
        raise UserError("Say which pixels the model expects: --input_range=0,1 or 0,255 or -1,1.") from error
    if not low < high:
        raise UserError(f"--input_range={text} must go from low to high, as 0,255 does.")
    return low, high


def _class_names(text: str | None, count: int) -> tuple[str, ...]:
    if text is None:
        return tuple(map(str, range(count)))
    written = text.split(",") if "," in text else read_text(absolute(text)).splitlines()
    names = tuple(filter(None, map(str.strip, written)))
    if len(set(names)) != count or len(names) != count:
        raise UserError(
            f"--classes has {len(set(names))} different names in {len(names)}, but the model gives {count} scores."
        )
    return names
