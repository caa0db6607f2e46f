"""A classifier as one graph of plain operations and constant weights, from which every format is made."""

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
    with plain_forms(), fixed_weights():
        traced = scores.get_concrete_function(images)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True).graph
    graph = frozen.as_graph_def()
    for node in list(graph.node):
        if node.op == "ScaleAndTranslate":
            _resize_by_products(graph, node, frozen.get_operation_by_name(node.name))
    return tf.compat.v1.graph_util.extract_sub_graph(graph, [OUTPUT])


def _resize_by_products(graph: tf.compat.v1.GraphDef, node: tf.compat.v1.NodeDef, resize: tf.Operation) -> None:
    """No other runtime has TensorFlow's antialiased resizing. It is linear, so it is a matrix for each axis."""
    (_, height, width, channels), (_, new_height, new_width, _) = resize.inputs[0].shape, resize.outputs[0].shape

    def matrix(old: int, new: int) -> np.ndarray:
        """[old, new]: what the operation makes of each pixel of a column."""
        options = {name: resize.get_attr(name) for name in ("kernel_type", "antialias")}
        pixels = np.eye(old, dtype=np.float32)[:, :, None, None]
        return tf.raw_ops.ScaleAndTranslate(
            images=pixels, size=[new, 1], scale=[new / old, 1], translation=[0, 0], **options
        ).numpy()[:, :, 0, 0]

    across, down = matrix(width, new_width), matrix(height, new_height)
    with tf.Graph().as_default() as part:
        values = tf.compat.v1.placeholder(tf.float32, resize.inputs[0].shape, f"{node.name}/input")
        with tf.name_scope(f"{node.name}/products"):
            values = tf.reshape(tf.transpose(values, [0, 3, 1, 2]), [-1, width]) @ across
            values = tf.transpose(tf.reshape(values, [-1, height, new_width]), [0, 2, 1])
            values = tf.reshape(tf.reshape(values, [-1, height]) @ down, [-1, channels, new_width, new_height])
            values = tf.transpose(values, [0, 3, 2, 1])
    first, *others = part.as_graph_def().node
    graph.node.extend([_identity(first.name, node.input[0]), *others])
    node.CopyFrom(_identity(node.name, values.op.name))


def _identity(name: str, source: str) -> tf.compat.v1.NodeDef:
    kind = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    return tf.compat.v1.NodeDef(name=name, op="Identity", input=[source], attr={"T": kind})
