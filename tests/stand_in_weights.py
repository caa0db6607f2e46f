"""Weights that follow from their names, as the real files of the large networks are too big to keep in git.

`tests/format1/home.tar.xz` holds what release 0.3.2 computed from these values, so the formula must never change.
"""

import json
import math
import zlib

import numpy as np
import safetensors.numpy


def values(name, shape):
    wave = np.sin((np.arange(1009.0) + zlib.crc32(name.encode()) % 1000) ** 2 % 1009)
    if name.startswith("optimizer."):
        wave = 0.01 * (1.5 + wave)
    elif len(shape) > 1:
        wave = wave * math.sqrt(2 / math.prod(shape[:-1]))
    elif name.endswith(("bias", "mean")):
        wave = 0.1 * wave
    else:
        wave = 0.7 + 0.1 * wave
    return np.resize(wave.astype(np.float32), shape)


def fill_in(folder):
    """Writes each weights file below the folder from its `.shapes` file, which has its header."""
    for path in folder.rglob("*.shapes"):
        header = json.loads(path.read_text())
        arrays = {name: values(name, shape) for name, shape in header["shapes"].items()}
        safetensors.numpy.save_file(arrays, path.with_suffix(".safetensors"), header["metadata"])
        path.unlink()
