"""TensorBoard's event files. TensorFlow's own writer fails on Windows below a path that is not ASCII."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.util.tensor_util import make_tensor_proto

from tfnoise.reporting import figures
from tfnoise.storage.records import framed


class Events:
    def __init__(self, folder: Path, suffix: str = "") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}{suffix}"
        self._write(file_version="brain.Event:2")

    def scalar(self, name: str, value: float, step: int) -> None:
        self._write(step=step, summary=scalar_pb(name, value))

    def figure(self, name: str, figure: Figure | bytes, step: int) -> None:
        png = figure if isinstance(figure, bytes) else figures.rendered(figure)
        tensor = make_tensor_proto([*(str(side).encode() for side in Image.open(io.BytesIO(png)).size), png])
        value = summary_pb2.Summary.Value(
            tag=name, tensor=tensor, metadata=image_metadata.create_summary_metadata(None, None)
        )
        self._write(step=step, summary=summary_pb2.Summary(value=[value]))

    def settings(self, values: Mapping[str, Any], trial: str) -> None:
        self._write(summary=hparams.hparams_pb(values, trial_id=trial))

    def _write(self, **fields: Any) -> None:
        with self._path.open("ab") as file:
            file.write(framed(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()))
