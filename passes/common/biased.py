"""Finds the layer that an activation or a sum reads, and leaves quantized ones alone."""

import numpy as np

from fuser import LINEAR, Array, DataType, Node, Patch, Value, constant, operands, producer, require, size_of

from .affine import Affine
from .layers import Layer

FLOATS = (DataType.FLOAT, DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16)


def float_layer(node: Node | None) -> Node:
    """The node, refused if it reads DequantizeLinear: onnxruntime runs it in 8 bits only while unfused."""
    node = require(node)
    require(not any(producer(each, "DequantizeLinear") for each in operands(node)), "it is quantized")
    return node


def take_layer(patch: Patch, value: Value, op_type: str) -> Layer:
    """The layer that computes the value, with any scale and shift that follow it folded in."""
    affine = None if producer(value, *LINEAR) else require(Affine.ending_at(value))
    layer = require(Layer.of(float_layer(producer(affine.x if affine else value, op_type))))
    patch.take(*layer.nodes, *(affine.nodes if affine else ()))
    return (
        layer.fold_output_affine(*affine.per_channel(layer.axis, layer.outputs, layer.rank))
        if affine
        else layer
    )


def split_bias(patch: Patch, value: Value) -> tuple[Value, Array]:
    """The value as a tensor plus a constant vector along its last axis, which may be zeros."""
    width = require(size_of(value, -1))
    if add := producer(value, "Add"):
        for x, bias in (operands(add), operands(add)[::-1]):
            numbers = constant(bias)
            if numbers is not None and numbers.shape == (width,) and size_of(x, -1) == width:
                patch.take(add)
                return x, numbers.astype(np.float64)
    return value, np.zeros(width)
