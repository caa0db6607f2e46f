"""Names what a run trains on, so that a study's table says where each run is from."""

import platform
import re
from pathlib import Path

import joblib

from tfnoise.runtime.backend import tf
from tfnoise.training.devices import Devices

_CPU_INFO = Path("/proc/cpuinfo")


def hardware(devices: Devices) -> str:
    if gpus := tf.config.get_visible_devices("GPU"):
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
        return f"{devices.replicas} × {name}, {devices.precision}"
    named = re.search(r"model name\s*: (.+)", _CPU_INFO.read_text()) if _CPU_INFO.exists() else None
    name = named[1] if named else platform.processor() or platform.machine()
    return f"{name}, {joblib.cpu_count() * devices.workers} cores, {devices.precision}"
