"""Opens whatever `--model_dir` names as one kind of thing."""

import dataclasses
from pathlib import Path

import numpy as np

from tfnoise.data.images import ResizeRule
from tfnoise.models import export, pretrained, runs
from tfnoise.models.backbones.custom import Custom
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.foreign import (
    read_class_names,
    read_keras_file,
    read_saved_model,
    wrap_classifier,
    wrap_foreign,
    wrap_keras,
)
from tfnoise.models.model import Model
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import IMAGENET_WEIGHTS, absolute
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.probes import ModelSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json

_ROUNDING = 1e-3


def load_model(settings: ModelSettings) -> Model:
    """One that gives scores."""
    (model := open_model(settings)).require_head()
    return model


def open_model(settings: ModelSettings) -> Model:
    """A run never executes code: one with custom layers opens through its export, unless `--plugin` gives them."""
    name = settings.model_dir or ""
    if isinstance(name, PlugIn):
        if not isinstance(model := name.load(), keras.Model):
            raise UserError(f"{name} is not a trained model. `tfnoise transfer` makes one from such a backbone.")
        return wrap_keras(model, settings)
    is_on_the_hub = name.startswith(pretrained.PREFIX)
    path = pretrained.download(name.removeprefix(pretrained.PREFIX)) if is_on_the_hub else absolute(name)
    model = _open(path, settings)
    names = read_class_names(settings.classes) if settings.classes else ()
    is_renamed = len(set(names)) == len(model.classes) and set(names) != set(model.classes)
    return dataclasses.replace(model, path=path, classes=names if is_renamed else model.classes)


def load_backbone(settings: ModelSettings, height: int, width: int, purpose: str) -> Model:
    """For its features. A user's Keras model gets a stand-in head, and that size if it has none of its own."""
    plug_in = PlugIn.of(settings.model_dir)
    if plug_in is None:
        (model := open_model(settings)).require_classifier(purpose)
        return model
    if isinstance(ours := plug_in.load(), Classifier):
        return wrap_classifier(ours)
    classifier = Classifier(
        Blueprint(plug_in.name, ("",), ResizeRule(height, width), custom=Custom.of(plug_in, height, width))
    )
    return wrap_classifier(classifier)


def _require_same(model: Model, exported: Model, run: Path) -> None:
    """The file may have been edited since the run was made. Only an edit that changes the network matters."""
    images = tf.random.stateless_uniform([2, model.rule.height, model.rule.width, 3], [0, 0])
    found, expected = model.scores(images).numpy(), exported.scores(images).numpy()
    if not np.abs(found - expected).max() <= _ROUNDING * np.abs(expected).max():
        raise UserError(
            f"The code in --plugin gives other scores than {run} does. It has changed since the run was made."
        )


def _open(path: Path, settings: ModelSettings) -> Model:
    if (path / run_files.DESCRIPTION).exists():
        classifier = runs.load_run(path, settings.plugin)
        model = Model.of(classifier) if classifier else _open(path / run_files.SAVED_MODEL, settings)
        if classifier and classifier.blueprint.custom and settings.plugin:
            _require_same(model, _open(path / run_files.SAVED_MODEL, settings), path)
        return dataclasses.replace(model, run=read_json(path / run_files.DESCRIPTION))
    if weights := pretrained.weights_in(path):
        return Model.of(pretrained.load_pretrained(weights))
    if (path / export.DESCRIPTION).exists():
        blueprint = Blueprint.from_json(read_json(path / export.DESCRIPTION))
        return Model(read_saved_model(path)[0], blueprint.classes, blueprint.rule)
    if (path / "saved_model.pb").exists():
        return wrap_foreign(*read_saved_model(path), None, settings)
    if path.suffix.lower() == ".keras" and path.is_file():
        return wrap_keras(read_keras_file(path), settings)
    raise UserError(
        f"--model_dir: {path} {'is not a model' if path.exists() else 'does not exist'}. Give a run's folder, a "
        f"SavedModel, a .keras file, or pretrained weights such as {IMAGENET_WEIGHTS}."
    )
