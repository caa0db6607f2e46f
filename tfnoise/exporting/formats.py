"""Each format of model: how it is written from a frozen graph, and how its own runtime scores images with it."""

import functools
import importlib.util
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from tfnoise.exporting.graph import INPUT, OUTPUT, rewrite
from tfnoise.exporting.stock_keras import stock_model
from tfnoise.models.export import plain_path
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError, listed

DESCRIPTION = "tfnoise.json"
_OPSET = 17
Scores = Callable[[np.ndarray], np.ndarray]


class Format(NamedTuple):
    write: Callable[[tf.compat.v1.GraphDef, Path, str], None]  # takes the description as JSON
    read: Callable[[Path], Scores]
    modules: tuple[str, ...] = ()  # of the export extra

    def require_modules(self) -> None:
        if missing := [name for name in self.modules if not importlib.util.find_spec(name)]:
            raise UserError(
                f"This format needs the export extra, which has {listed(missing)}. "
                'In tfnoise\'s own folder, run: pip install ".[export]"'
            )


def _write_onnx(graph: tf.compat.v1.GraphDef, path: Path, description: str) -> None:
    import tf2onnx

    rewrite(graph, "Erfc", lambda _, values: 1 - tf.math.erf(values))  # GELU has it, and ONNX does not
    inputs, outputs = [f"{INPUT}:0"], [f"{OUTPUT}:0"]
    names = {inputs[0]: INPUT, outputs[0]: OUTPUT}
    model, _ = tf2onnx.convert.from_graph_def(graph, "classifier", inputs, outputs, _OPSET, tensors_to_rename=names)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.metadata_props.add(key=DESCRIPTION, value=description)
    path.write_bytes(model.SerializeToString())


def _read_onnx(path: Path) -> Scores:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run([OUTPUT], {INPUT: images})[0]


def _write_litert(graph: tf.compat.v1.GraphDef, path: Path, description: str, int8: bool = False) -> None:
    """With `int8`, the weights have 8 bits, and activations are scaled to 8 as they come, so no images are needed."""

    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {OUTPUT: tf.graph_util.import_graph_def(graph, {INPUT: images}, [f"{OUTPUT}:0"], name="model")[0]}

    shape = next(node.attr["shape"].shape for node in graph.node if node.name == INPUT)
    function = tf.function(serve, [tf.TensorSpec(shape, name=INPUT)], autograph=False)
    with plain_path(path.with_name("saved_model")) as place:  # only a SavedModel gives the file a named signature
        tf.saved_model.save(tf.Module(), str(place), function)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(place))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        path.write_bytes(converter.convert())
    _attach(path, description)


def _read_litert(path: Path) -> Scores:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=path.read_bytes(), num_threads=joblib.cpu_count()).get_signature_runner()
    return lambda images: run(**{INPUT: images})[OUTPUT]


def _write_keras(graph: tf.compat.v1.GraphDef, path: Path, description: str) -> None:
    stock_model(graph).save(path)
    _attach(path, description)


def _read_keras(path: Path) -> Scores:
    model = keras.saving.load_model(path)
    return lambda images: np.asarray(model(images))


def _attach(path: Path, description: str) -> None:
    """A .keras file is a zip archive, and LiteRT's own way to attach files is to append one."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), description)


FORMATS = {
    "onnx": Format(_write_onnx, _read_onnx, ("tf2onnx", "onnxruntime")),
    "litert": Format(_write_litert, _read_litert, ("ai_edge_litert",)),
    "keras": Format(_write_keras, _read_keras),
}
INT8 = FORMATS["litert"]._replace(write=functools.partial(_write_litert, int8=True))
