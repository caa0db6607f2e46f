"""What NVIDIA's driver offers, without loading TensorFlow."""

import importlib.util
import os
import shutil
import subprocess
import sys

VISIBLE, SHARERS = "CUDA_VISIBLE_DEVICES", "TFNOISE_GPU_SHARERS"


def installed_gpus() -> list[str]:
    """Their unique ids, as CUDA and the driver may number them differently."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    listing = subprocess.run([program, "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return listing.stdout.split() if listing.returncode == 0 else []


def offered_gpus() -> list[str]:
    """Those that this process may use, each as a value for `CUDA_VISIBLE_DEVICES`."""
    if VISIBLE not in os.environ:
        return installed_gpus()
    return [name for name in os.environ[VISIBLE].replace(",", " ").split() if not name.startswith("-")]


def gpu_places(processes: int) -> list[dict[str, str]]:
    """The environment for each of several processes at once: a GPU of its own, or an equal share of one."""
    if processes == 1 or not (gpus := offered_gpus()):
        return [{}] * processes
    mine = [gpus[number % len(gpus)] for number in range(processes)]
    shared = {gpu: {SHARERS: str(mine.count(gpu))} for gpu in gpus if mine.count(gpu) > 1}
    return [{VISIBLE: gpu} | shared.get(gpu, {}) for gpu in mine]


def why_no_gpu() -> str | None:
    """For a user who would expect a GPU where TensorFlow sees none."""
    if sys.platform == "darwin":
        return "On a Mac, tfnoise uses the CPU."
    if not shutil.which("nvidia-smi"):
        return None
    return f"NVIDIA's driver is installed, but TensorFlow sees no GPU, so this runs on the CPU: {_cause()}"


def _cause() -> str:
    if not installed_gpus():
        return "nvidia-smi finds none either. Run it to see why."
    if sys.platform == "win32":
        return "on Windows, TensorFlow reaches GPUs only through WSL 2."
    if VISIBLE in os.environ and (not offered_gpus() or _has_cuda()):
        return f"{VISIBLE} is '{os.environ[VISIBLE]}'."
    if not _has_cuda():
        return """CUDA's libraries are missing. In tfnoise's folder, run: pip install ".[gpu]\""""
    return (
        "CUDA did not start, perhaps as the driver is too old. For its reason, run: "
        """python -c "import tensorflow as tf; tf.config.list_physical_devices()\""""
    )


def _has_cuda() -> bool:
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn"))
