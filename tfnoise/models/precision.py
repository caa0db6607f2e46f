"""The fastest arithmetic that the devices have natively."""

from tfnoise.models.gpus import gpu_capabilities
from tfnoise.models.processor import HAS_BFLOAT16


def native_precision() -> str:
    return gpu_precision(capabilities) if (capabilities := gpu_capabilities()) else cpu_precision()


def cpu_precision() -> str:
    """Emulated bfloat16 is far slower than float32, and so is any bfloat16 without oneDNN."""
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled  # no public call tells

    return "bfloat16" if HAS_BFLOAT16 and IsMklEnabled() else "float32"


def gpu_precision(capabilities: list[tuple[int, int] | None]) -> str:
    oldest = min(capability or (0, 0) for capability in capabilities)
    return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
