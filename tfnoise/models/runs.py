"""A run's weights, and how its classifier is read back."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tfnoise.models.backbones.custom import Custom
from tfnoise.models.classifier import CUSTOM_SHAPE, Blueprint, Classifier
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import Damaged, UserError, quoted
from tfnoise.settings.base import as_flags
from tfnoise.settings.plug_ins import find_plug_in
from tfnoise.storage.files import from_json, read_json, staged, to_json
from tfnoise.storage.run_files import ARCHITECTURE, DESCRIPTION, FLAGS, WEIGHTS

_HOLE = 8192  # values
_REMEDY = "Delete it, and run the run's training command again."


def write_weights(path: Path, variables: Mapping[str, keras.Variable | tf.Variable], about: dict[str, Any]) -> None:
    arrays = {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise FloatingPointError("a weight is not finite")
    with staged(path) as stage:
        stage.write_bytes(safetensors.numpy.save(arrays, {"about": to_json(about), "crc32": _checksum(arrays)}))


def read_weights(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The inverse of `write_weights`."""
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise Damaged(f"{path} is damaged ({error}). {_REMEDY}") from error
    if metadata["crc32"] != _checksum(arrays) if "crc32" in metadata else has_hole(arrays):
        raise Damaged(f"{path} is damaged (its values are not those that were written). {_REMEDY}")
    return arrays, from_json(metadata.get("about", ""), path)


def has_hole(arrays: Mapping[str, np.ndarray]) -> bool:
    """For files without a checksum. A broken copy leaves long stretches of zeros, which no trained kernel has."""
    for name, array in arrays.items():
        if array.ndim > 1 and not name.startswith(("optimizer.", "method.")) and "codebook" not in name:
            blocks = array.ravel()[: array.size // _HOLE * _HOLE].reshape(-1, _HOLE)
            is_unused = name.startswith("head.") and not array.any()
            if not (is_unused or blocks.any(axis=1).all()):
                return True
    return False


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(np.ascontiguousarray(arrays[name]).data, crc)
    return f"{crc:08x}"


def load_run(folder: Path, plug_ins: Sequence[object] = ()) -> Classifier | None:
    """Needs neither the dataset nor the codebook's record. None if it has custom layers that `plug_ins` do not give."""
    description, custom = read_json(folder / DESCRIPTION), None
    if not (folder / WEIGHTS).exists():
        own = as_flags({name: description["flags"][name] for name in description["identity"].get("plug_ins", ())})
        raise UserError(
            f"The run in {folder} is not finished. Resume it with: tfnoise {command_of(description)} "
            + " ".join([f"--flagfile={quoted(folder / FLAGS)}", f"--run_dir={quoted(folder)}", *map(quoted, own)])
        )
    if shape := tuple(description.get(CUSTOM_SHAPE, ())):
        custom = Custom.from_architecture(read_json(folder / ARCHITECTURE)["keras"], shape)
        if custom is None and (named := find_plug_in(plug_ins, description["model"])):
            custom = Custom.of(named, *shape[:2])
        if custom is None:
            return None
    return Classifier.from_weights(Blueprint.from_json(description, custom), read_weights(folder / WEIGHTS)[0])


def command_of(description: Mapping[str, Any]) -> str:
    """Which command made a run."""
    return "transfer" if "mode" in description["flags"] else "train"
