"""Rebuilds a frozen graph from Keras's own layers and operations, so that it loads in safe mode without tfnoise.

Going by the graph, and not by our layers, serves every network at once: also a user's, with custom layers.
"""

import string
from collections.abc import Callable
from typing import Any

import numpy as np

from tfnoise.exporting.graph import INPUT, OUTPUT, imported
from tfnoise.runtime.backend import keras, tf

ops, layers = keras.ops, keras.layers
Value = Any  # a Keras tensor, or an array for a constant
_SHAPE_INPUTS = {"Reshape": 1, "Conv2DBackpropInput": 0}  # Keras needs none of these, as the output's shape is known


def stock_model(frozen: tf.compat.v1.GraphDef) -> keras.Model:
    graph = imported(frozen)
    _measure_shapes(graph)
    steps, values = _steps_and_constants(graph)
    images = values[f"{INPUT}:0"] = keras.Input(graph.get_tensor_by_name(f"{INPUT}:0").shape[1:], name=INPUT)
    for op in steps:
        if op.outputs[0].name in values:  # the input, or a bias that its layer has taken
            continue
        inputs = [values[one.name] for one in _inputs(op)]
        if weighted := _weighted_layer(op, inputs):
            layer, kernel, maps = weighted
            op, bias = _bias_after(op, values)
            layer.use_bias = bool(bias)
            result = layer(maps)
            layer.set_weights([kernel, *bias])
        elif op.type in _OPERATIONS:
            result = _OPERATIONS[op.type](op, *inputs)
        else:
            raise NotImplementedError(f"Keras has no stock form of the {op.type} operation in {op.name}")
        values |= zip((one.name for one in op.outputs), keras.tree.flatten(result), strict=False)
    return keras.Model(images, layers.Identity(name=OUTPUT)(values[f"{OUTPUT}:0"]), name="classifier")


def _inputs(op: tf.Operation) -> list[tf.Tensor]:
    return [one for place, one in enumerate(op.inputs) if place != _SHAPE_INPUTS.get(op.type)]


def _measure_shapes(graph: tf.Graph) -> None:
    """TensorFlow cannot infer a shape that is computed from another. Two runs show which side follows the batch."""
    reshaped = [op.outputs[0] for op in graph.get_operations() if op.type in ("Reshape", "Squeeze")]
    if vague := [one for one in reshaped if one.shape.rank is None or list(one.shape).count(None) > 1]:
        images = graph.get_tensor_by_name(f"{INPUT}:0")
        with tf.compat.v1.Session(graph=graph) as session:
            runs = [session.run(vague, {images: np.zeros([count, *images.shape[1:]])}) for count in (1, 2)]
        for tensor, one, other in zip(vague, *runs, strict=True):
            tensor.set_shape(tf.TensorShape(one.shape).most_specific_compatible_shape(other.shape))


def _steps_and_constants(graph: tf.Graph) -> tuple[list[tf.Operation], dict[str, Value]]:
    """The operations on the way from the images to the scores, in order, and the values of their other inputs."""
    varying, needed = {INPUT}, {OUTPUT}
    for op in graph.get_operations():
        varying |= {op.name for one in op.inputs if one.op.name in varying}
    steps = []
    for op in reversed(graph.get_operations()):
        if op.name in needed and op.name in varying:
            steps.append(op)
            needed |= {one.op.name for one in _inputs(op)}
    constants = {one.name: one for op in steps for one in _inputs(op) if one.op.name not in varying}
    with tf.compat.v1.Session(graph=graph) as session:
        return steps[::-1], {name: np.asarray(value) for name, value in session.run(constants).items()}


def _weighted_layer(op: tf.Operation, inputs: list[Value]) -> tuple[keras.Layer, np.ndarray, Value] | None:
    """For a product or a convolution with a constant: the layer, its kernel and its input."""
    if op.type == "Conv2DBackpropInput":
        kernel, maps = inputs
        return layers.Conv2DTranspose(kernel.shape[2], kernel.shape[:2], **_window(op)), kernel, maps
    if len(inputs) != 2 or not isinstance(kernel := inputs[1], np.ndarray):
        return None
    maps = inputs[0]
    if op.type == "Conv2D":
        groups = maps.shape[3] // kernel.shape[2]
        return layers.Conv2D(kernel.shape[3], kernel.shape[:2], groups=groups, **_window(op)), kernel, maps
    if op.type == "DepthwiseConv2dNative":
        return layers.DepthwiseConv2D(kernel.shape[:2], depth_multiplier=kernel.shape[3], **_window(op)), kernel, maps
    if op.type in ("MatMul", "BatchMatMulV2") and kernel.ndim == 2:
        maps, kernel = _factors(op, maps, kernel)
        return layers.Dense(kernel.shape[1]), np.asarray(kernel), maps
    return None


def _bias_after(op: tf.Operation, values: dict[str, Value]) -> tuple[tf.Operation, list[np.ndarray]]:
    """The operation whose output the layer gives, and the bias, if one follows."""
    after, *others = op.outputs[0].consumers()
    if after.type == "BiasAdd" and not others and isinstance(bias := values.get(after.inputs[1].name), np.ndarray):
        return after, [bias]
    return op, []


def _window(op: tf.Operation) -> dict[str, Any]:
    options = {"strides": op.get_attr("strides")[1:3], "padding": op.get_attr("padding").decode().lower()}
    if "ksize" in op.node_def.attr:
        return options | {"pool_size": op.get_attr("ksize")[1:3], "data_format": "channels_last"}
    return options | {"dilation_rate": op.get_attr("dilations")[1:3], "data_format": "channels_last"}


def _factors(op: tf.Operation, *factors: Value) -> list[Value]:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return [ops.swapaxes(one, -1, -2) if op.get_attr(flag) else one for one, flag in zip(factors, flags, strict=True)]


def _reshape(op: tf.Operation, values: Value) -> Value:
    return ops.reshape(values, [-1 if side is None else side for side in op.outputs[0].shape])


def _slice(op: tf.Operation, values: Value, *bounds: np.ndarray) -> Value:
    """Each mask has a bit for each part of the key."""
    key: list[Any] = []
    for place, (begin, end, stride) in enumerate(np.transpose(bounds).tolist()):
        has = {
            mask: op.get_attr(f"{mask}_mask") >> place & 1
            for mask in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        }
        span = slice(None if has["begin"] else begin, None if has["end"] else end, stride)
        key.append(... if has["ellipsis"] else None if has["new_axis"] else begin if has["shrink_axis"] else span)
    return values[tuple(key)]


def _einsum(op: tf.Operation, *factors: Value) -> Value:
    """Keras can work out the result's shape only from small letters."""
    equation = op.get_attr("equation").decode()
    letters = dict(zip(sorted(set(filter(str.isalpha, equation))), string.ascii_lowercase, strict=False))
    return ops.einsum(equation.translate(str.maketrans(letters)), *factors)


def _batch_norm(op: tf.Operation, maps: Value, *weights: np.ndarray) -> Value:
    if op.get_attr("is_training"):
        raise NotImplementedError(f"Keras has no stock form of {op.name}, which normalises by the batch")
    result = (layer := layers.BatchNormalization(epsilon=op.get_attr("epsilon")))(maps)
    layer.set_weights(weights)
    return result


def _resize(op: tf.Operation, maps: Value, size: np.ndarray) -> Value:
    kind = {"ResizeBilinear": "bilinear", "ResizeBicubic": "bicubic", "ResizeNearestNeighbor": "nearest"}[op.type]
    return layers.Resizing(*size.tolist(), kind, data_format="channels_last")(maps)


def _direct(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda _, *inputs: function(*inputs)


def _with_integers(function: Callable[..., Value]) -> Callable[..., Value]:
    """Its second input is axes or counts."""
    return lambda _, values, integers: function(values, integers.tolist())


def _reduction(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda op, values, axes: function(values, axes.tolist(), keepdims=op.get_attr("keep_dims"))


_DIRECT = {
    **dict.fromkeys(("Identity", "IdentityN", "StopGradient", "EnsureShape"), lambda *inputs: inputs),
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), ops.add),
    **{name: getattr(ops, name.lower()) for name in "Abs Elu Erf Exp Log Maximum Minimum Relu Relu6 Rsqrt".split()},
    **{name: getattr(ops, name.lower()) for name in "Selu Sigmoid Softmax Softplus Sqrt Square Tanh".split()},
    "Erfc": lambda values: 1 - ops.erf(values),
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Pow": ops.power,
    "RealDiv": ops.divide,
    "SquaredDifference": lambda one, other: ops.square(ops.subtract(one, other)),
    "Sub": ops.subtract,
}
_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: _direct(function) for name, function in _DIRECT.items()},
    **dict.fromkeys(("Reshape", "Squeeze"), _reshape),
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), lambda op, *factors: ops.matmul(*_factors(op, *factors))),
    **dict.fromkeys(("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"), _resize),
    "AvgPool": lambda op, maps: layers.AveragePooling2D(**_window(op))(maps),
    "Cast": lambda op, values: ops.cast(values, op.get_attr("DstT").name),
    "ConcatV2": lambda _, *inputs: ops.concatenate(list(inputs[:-1]), inputs[-1].item()),
    "Einsum": _einsum,
    "ExpandDims": _with_integers(ops.expand_dims),
    "FusedBatchNormV3": _batch_norm,
    "LeakyRelu": lambda op, values: ops.leaky_relu(values, op.get_attr("alpha")),
    "Max": _reduction(ops.max),
    "MaxPool": lambda op, maps: layers.MaxPooling2D(**_window(op))(maps),
    "Mean": _reduction(ops.mean),
    "Pad": _with_integers(ops.pad),
    "ReverseV2": _with_integers(ops.flip),
    "Split": lambda op, axis, values: ops.split(values, op.get_attr("num_split"), axis.item()),
    "StridedSlice": _slice,
    "Sum": _reduction(ops.sum),
    "Tile": _with_integers(ops.tile),
    "Transpose": _with_integers(ops.transpose),
}
