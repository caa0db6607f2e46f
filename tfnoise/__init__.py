"""See what labels do to an image classifier. The Python API is in `tfnoise.api`."""

import os
import platform

__version__ = "0.4.0"

# TensorFlow reads these once, as it loads, so they are set before any module can import it.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("NO_GCE_CHECK", "true")
if platform.machine().lower() in ("x86_64", "amd64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on AVX2, where it nearly doubles the speed
