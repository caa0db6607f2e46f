"""Writes a classifier as one file for another runtime, once that runtime has given the classifier's scores with it."""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.run_data import version_of
from tfnoise.exporting.formats import FORMATS, INT8
from tfnoise.exporting.graph import freeze
from tfnoise.models.loading import load_model
from tfnoise.models.model import Model
from tfnoise.models.scoring import Scorer
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.export import MODEL_ENDINGS, ExportSettings
from tfnoise.settings.probes import ModelSettings
from tfnoise.storage.outputs import output, refuse_inputs, require_free

MAX_BYTES = 2 * 10**9  # a graph is a protocol buffer, which ends at 2 GiB
_HEAVY_BYTES, _MEMORY_FACTOR = 2 * 10**8, 40  # the converters keep many copies of the weights
_BATCH = 8
# How many images are checked, and how far a score may be off, as a share of the largest.
_EXACT, _ROUNDED = (16, 1e-3), (256, 0.3)
_FAIR_AGREEMENT = 0.97


def export_model(settings: ExportSettings) -> dict[str, Any]:
    out, name = absolute(settings.out or ""), settings.format or ""
    kind, (count, tolerance) = (INT8, _ROUNDED) if settings.int8 else (FORMATS[name], _EXACT)
    kind.require_modules()
    if out.is_dir():
        raise UserError(f"{out} is a folder, but a model is one file, such as {out / 'model'}{MODEL_ENDINGS[name]}.")
    refuse_inputs([out], [str(settings.model_dir)])
    require_free([out])
    model = load_model(settings.recast(ModelSettings))
    classifier = model.require_classifier("An export")
    if (size := sum(4 * math.prod(weight.shape) for weight in classifier.weights)) > MAX_BYTES:
        raise UserError(f"The weights take {size / 1e9:.1f} GB, which is past the limit of {MAX_BYTES / 1e9:g} GB.")
    if size > _HEAVY_BYTES:
        say(f"Converting so large a model may take {_MEMORY_FACTOR * size / 1e9:.0f} GB of memory, or more.")
    description = {"classes": list(model.classes), "resize": model.rule.to_json()}
    own = _own_images(model, settings, count)
    images = _patterns(model, _EXACT[0]) if own is None else own
    # The last image goes alone, which shows that the size of the batch is free.
    batches = np.split(images, [*range(_BATCH, len(images) - 1, _BATCH), len(images) - 1])
    expected = np.concatenate(list(map(Scorer(model.scores, model.rule, model.seen, is_fixed=True), batches)))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / f"model{MODEL_ENDINGS[name]}"
        try:
            kind.write(freeze(classifier), path, json.dumps(description))
            found = np.concatenate(list(map(kind.read(path), batches)))
        except OSError:
            raise
        except Exception as error:  # each converter and runtime fails in its own way
            raise _refusal(name, f"{type(error).__name__}: {str(error).strip()[:600]}") from error
        error_found = float(np.abs(found - expected).max() / (np.abs(expected).max() or 1))
        if not error_found <= tolerance:
            raise _refusal(name, f"its scores are off by {error_found:.2%} of the largest")
        with output(out) as stage:
            shutil.copyfile(path, stage)
    agreement = float(np.mean(found.argmax(axis=1) == expected.argmax(axis=1)))
    if settings.int8 and agreement < _FAIR_AGREEMENT:
        say(f"In 8 bits, {1 - agreement:.0%} of the answers change. Leave out --int8 if the size can be spared.")
    check = {"images": len(images), "are_own": own is not None, "error": error_found, "agreement": agreement}
    return {
        "format": name,
        "int8": settings.int8,
        "out": str(out),
        "bytes": out.stat().st_size,
        "check": check,
    } | description


def _refusal(name: str, reason: str) -> UserError:
    return UserError(
        f"The model could not be made into {name}, and nothing was written: {reason}\n"
        "Try another --format. A run's saved_model folder holds any network."
    )


def _own_images(model: Model, settings: ExportSettings, count: int) -> np.ndarray | None:
    """Of the run's dataset, if that is at hand."""
    dataset = version_of(model.run, settings.data_folders) if model.run else None
    if dataset is None or dataset.is_freed:
        return None
    examples = dataset.test if len(dataset.test) > _BATCH else dataset.examples
    return examples.sample(count, settings.seed).pixels(model.rule) / np.float32(255)


def _patterns(model: Model, count: int) -> np.ndarray:
    """Smooth ones, as a network makes much the same of all pure noise."""
    coarse = tf.random.stateless_uniform([count, 6, 6, 3], [0, 0])
    return tf.image.resize(coarse, [model.rule.height, model.rule.width]).numpy()
