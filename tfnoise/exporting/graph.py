"""A classifier as one graph of plain operations and constant weights, from which every format is made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tfnoise.models.classifier import Classifier
from tfnoise.models.convolution import fixed_weights, plain_forms
from tfnoise.runtime.backend import tf

INPUT, OUTPUT = "images", "scores"


def freeze(classifier: Classifier) -> tf.compat.v1.GraphDef:
    """From `images`, [batch, H, W, 3] in [0, 1], to `scores`. It is the same whatever processor traces it."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2  # has no public name

    rule = classifier.blueprint.rule
    images = tf.TensorSpec([None, rule.height, rule.width, 3], tf.float32, INPUT)
    scores = tf.function(lambda images: tf.identity(classifier.call(images), OUTPUT), autograph=False)
    with plain_forms(), fixed_weights(), _inlined():
        traced = scores.get_concrete_function(images)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
    graph = tf.compat.v1.graph_util.extract_sub_graph(frozen.graph.as_graph_def(), [OUTPUT])
    for node in graph.node:  # a custom gradient, as swish has, refers to the graph that was traced
        node.attr.pop("_gradient_op_type", None)
    rewrite(graph, "ScaleAndTranslate", _resized_by_products)
    return graph


@contextmanager
def _inlined() -> Iterator[None]:
    """A nested `tf.function` then leaves its operations in the trace. Keras has one around grouped convolutions."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def imported(graph: tf.compat.v1.GraphDef) -> tf.Graph:
    """Its operations know their shapes, and come in the order in which they run."""
    with tf.Graph().as_default() as result:
        tf.graph_util.import_graph_def(graph, name="")
    return result


def rewrite(graph: tf.compat.v1.GraphDef, kind: str, function: Callable[[tf.Operation, tf.Tensor], tf.Tensor]) -> None:
    """Replaces each operation of a kind by a function of that operation and its first input."""
    nodes = [node for node in graph.node if node.op == kind]
    before = imported(graph) if nodes else tf.Graph()
    for node in nodes:
        op = before.get_operation_by_name(node.name)
        with tf.Graph().as_default() as part, tf.name_scope(f"{node.name}/rewritten"):
            result = function(op, tf.compat.v1.placeholder(tf.float32, op.inputs[0].shape))
        first, *others = part.as_graph_def().node
        graph.node.extend([_identity(first.name, node.input[0]), *others])
        node.CopyFrom(_identity(node.name, result.op.name))


def _resized_by_products(resize: tf.Operation, maps: tf.Tensor) -> tf.Tensor:
    """No other runtime has TensorFlow's antialiased resizing. It is linear, so it is a matrix for each axis."""
    (_, height, width, channels), (_, new_height, new_width, _) = maps.shape, resize.outputs[0].shape

    def matrix(old: int, new: int) -> np.ndarray:
        """[old, new]: what the operation makes of each pixel of a column."""
        options = {name: resize.get_attr(name) for name in ("kernel_type", "antialias")}
        pixels = np.eye(old, dtype=np.float32)[:, :, None, None]
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            spread = tf.raw_ops.ScaleAndTranslate(
                images=pixels, size=[new, 1], scale=[new / old, 1], translation=[0, 0], **options
            )
            return session.run(spread)[:, :, 0, 0]

    maps = tf.reshape(tf.transpose(maps, [0, 3, 1, 2]), [-1, width]) @ matrix(width, new_width)
    maps = tf.transpose(tf.reshape(maps, [-1, height, new_width]), [0, 2, 1])
    maps = tf.reshape(maps, [-1, height]) @ matrix(height, new_height)
    return tf.transpose(tf.reshape(maps, [-1, channels, new_width, new_height]), [0, 3, 2, 1])


def _identity(name: str, source: str) -> tf.compat.v1.NodeDef:
    kind = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    return tf.compat.v1.NodeDef(name=name, op="Identity", input=[source], attr={"T": kind})
