"""TensorFlow and Keras, imported without their start-up chatter. Library code takes both from here."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfnoise.runtime.start_up import lean_loading

__all__ = ["keras", "tf"]


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    """oneDNN's banner goes to file descriptor 2 whatever the log level."""
    sys.stderr.flush()
    original = os.dup(2)
    with Path(os.devnull).open("w") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


os.environ["KERAS_BACKEND"] = "tensorflow"  # the layers are written in TensorFlow ops, whatever keras.json prefers
with _silenced_stderr(), lean_loading():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()  # complains about CUDA on machines without it

tf.config.experimental.enable_tensor_float_32_execution(False)  # or float32 would have 10 bits on newer GPUs
tf.get_logger().setLevel("ERROR")
