"""A run's weights, and how its classifier is read back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError
from tfnoise.storage.files import from_json, read_json, staged, to_json
from tfnoise.storage.run_files import DESCRIPTION, FLAGS, WEIGHTS


def write_weights(path: Path, variables: Mapping[str, keras.Variable | tf.Variable], about: dict[str, Any]) -> None:
    arrays = {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise FloatingPointError("a weight is not finite")
    with staged(path) as stage:
        stage.write_bytes(safetensors.numpy.save(arrays, {"about": to_json(about)}))


def read_weights(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The inverse of `write_weights`."""
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            return arrays, from_json((file.metadata() or {}).get("about", ""), path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it, and run the run's training command again.") from error


def load_run(folder: Path) -> Classifier:
    """Needs neither the dataset nor the codebook's record: the run keeps all that it depends on."""
    description = read_json(folder / DESCRIPTION)
    if not (folder / WEIGHTS).exists():
        raise UserError(
            f"The run in {folder} is not finished. Resume it with: "
            f"tfnoise {command_of(description)} --flagfile={folder / FLAGS} --run_dir={folder}"
        )
    return Classifier.from_weights(Blueprint.from_json(description), read_weights(folder / WEIGHTS)[0])


def command_of(description: Mapping[str, Any]) -> str:
    """Which command made a run."""
    return "transfer" if "mode" in description["flags"] else "train"
