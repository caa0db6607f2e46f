"""The GPUs that TensorFlow can use."""

import functools
import os
from typing import NamedTuple

from tfnoise.runtime.backend import tf
from tfnoise.runtime.nvidia import SHARERS


class Gpu(NamedTuple):
    capability: tuple[int, int] | None  # CUDA's; Apple's GPUs have none
    memory: int  # the bytes that TensorFlow may take


@functools.cache
def _visible() -> tuple[Gpu, ...]:
    if not (physical := tf.config.get_visible_devices("GPU")):
        return ()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:  # no newer call gives the limit
        memory = min(one.memory_limit_bytes for one in session.list_devices() if one.device_type == "GPU")
    memory //= int(os.environ.get(SHARERS, 1))
    details = map(tf.config.experimental.get_device_details, physical)
    return tuple(Gpu(one.get("compute_capability"), memory) for one in details)


def on_cpu() -> bool:
    return not _visible()


def gpu_capabilities() -> list[tuple[int, int] | None]:
    return [gpu.capability for gpu in _visible()]


def gpu_memory() -> int:
    """Of the smallest, or 0 without any."""
    return min((gpu.memory for gpu in _visible()), default=0)
