"""Converts a TensorFlow function with tf2onnx, and corrects the ops that it converts wrongly."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn.exporting.outputs import Outputs
from tfrcnn.ops.kernels.convolution import MAX_CONSTANT_WEIGHTS
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.text import format_names

OPSET = 18
TF2ONNX_OPEN_SLICE_END = 10**9


def convert_to_onnx(function: Callable[[tf.Tensor], Outputs], input_spec: tf.TensorSpec) -> Any:
    """Returns the `onnx.ModelProto` of `function`, or raises ConfigError if ONNX lacks an op."""
    import onnx

    traced, weights = _trace_with_weights_as_inputs(function, input_spec)
    proto = _run_tf2onnx(traced, input_names=[input_spec.name, *weights])
    graph = proto.graph
    if unknown_ops := {node.op_type for node in graph.node if not onnx.defs.has(node.op_type)}:
        raise ConfigError(
            f"ONNX has no equivalent of {format_names(sorted(unknown_ops))}, which this model "
            "uses. Export a SavedModel."
        )
    _mark_open_slice_ends(graph)
    _mark_loop_counters_as_scalars(graph)
    for value_info in list(graph.input):
        if (variable := weights.get(value_info.name)) is not None:
            graph.initializer.append(
                onnx.numpy_helper.from_array(variable.numpy(), value_info.name)
            )
            graph.input.remove(value_info)
    return proto


def _trace_with_weights_as_inputs(
    function: Callable[[tf.Tensor], Outputs], input_spec: tf.TensorSpec
) -> tuple[Any, dict[str, tf.Variable]]:
    """Returns a concrete function with an input for each large variable, and those by input name.

    As constants, they would take some 50 times their size in memory during the conversion.
    """
    variables = tf.function(function, autograph=False).get_concrete_function(input_spec).variables
    weights = {
        f"weight_{index}": variable
        for index, variable in enumerate(variables)
        if variable.shape.num_elements() > MAX_CONSTANT_WEIGHTS
    }

    def call_with_weights(inputs: tf.Tensor, *tensors: tf.Tensor) -> Outputs:
        with contextlib.ExitStack() as stack:
            for variable, tensor in zip(weights.values(), tensors, strict=True):
                variable.value = functools.partial(tf.ensure_shape, tensor, tensor.shape)
                stack.callback(delattr, variable, "value")
            return function(inputs)

    specs = [tf.TensorSpec(weight.shape, weight.dtype, name) for name, weight in weights.items()]
    traced = tf.function(call_with_weights, autograph=False)
    return traced.get_concrete_function(input_spec, *specs), weights


def _run_tf2onnx(traced: Any, input_names: list[str]) -> Any:
    """Runs the steps of `tf2onnx.convert.from_function`, without its many copies of the graph."""
    import tf2onnx

    inputs = {tensor.name: name for tensor, name in zip(traced.inputs, input_names, strict=False)}
    output_names = sorted(traced.structured_outputs)  # the order of `traced.outputs`
    outputs = {tensor.name: name for tensor, name in zip(traced.outputs, output_names, strict=True)}
    handlers = {
        "ConcatV2": _convert_concat,
        "FloorMod": _convert_floor_mod,
        "FloorDiv": _convert_floor_div,
    }
    with tf2onnx.logging.set_scope_level(logging.CRITICAL, logging.getLogger("tf2onnx")):
        with tf.device("CPU"):
            graph_def = tf2onnx.tf_loader.from_function(traced, [*inputs], [*outputs])
        with tf.Graph().as_default() as frozen_graph:
            tf.import_graph_def(graph_def, name="")
            graph = tf2onnx.tfonnx.process_tf_graph(
                frozen_graph,
                opset=OPSET,
                custom_op_handlers={op: (handler, []) for op, handler in handlers.items()},
                input_names=[*inputs],
                output_names=[*outputs],
                tensors_to_rename=inputs | outputs,
            )
        return tf2onnx.optimizer.optimize_graph(graph, catch_errors=False).make_model("tfrcnn")


def _mark_open_slice_ends(graph: Any) -> None:
    """OpenVINO takes tf2onnx's 10**9 for a bound on the size, and products of those overflow."""
    from onnx import numpy_helper

    end_names = {node.input[2] for node in graph.node if node.op_type == "Slice"}
    for tensor in graph.initializer:
        if tensor.name in end_names:
            ends = numpy_helper.to_array(tensor).copy()
            ends[ends == TF2ONNX_OPEN_SLICE_END] = np.iinfo(ends.dtype).max
            tensor.CopyFrom(numpy_helper.from_array(ends, tensor.name))


def _mark_loop_counters_as_scalars(graph: Any) -> None:
    """ONNX Runtime needs the shapes of a loop body's iteration number and condition."""
    for node in graph.node:
        if node.op_type == "Loop":
            (body,) = (attribute.g for attribute in node.attribute)
            for value in body.input[:2]:
                value.type.tensor_type.shape.SetInParent()


def _convert_concat(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx needs the rank for a negative axis, and does not know it inside a loop."""
    node.type = "Concat"
    node.set_attr("axis", node.inputs[-1].get_tensor_value())
    graph.remove_input(node, node.input[-1], len(node.input) - 1)


# tf2onnx rounds the quotient of integers toward zero, which is wrong for negative ones.


def _convert_floor_mod(graph: Any, node: Any, name: str, arguments: Any) -> None:
    node.type = "Mod"


def _convert_floor_div(graph: Any, node: Any, name: str, arguments: Any) -> None:
    dividend, divisor = node.input
    remainder = graph.make_node("Mod", [dividend, divisor]).output[0]
    multiple = graph.make_node("Sub", [dividend, remainder]).output[0]
    node.type = "Div"
    graph.replace_inputs(node, [multiple, divisor])
