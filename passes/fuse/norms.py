"""Spelled-out norms become single operators, and give their scale and shift to the layers after them."""

from typing import Any

import numpy as np

from fuser import (
    AnyOf,
    Array,
    Const,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    attributes,
    constant,
    is_constant,
    is_op,
    is_used,
    optional_operand,
    require,
    rule,
    rule_pass,
    size_of,
    sole_user,
)

from ..common.layers import Layer
from ..common.norms import is_centred, is_over_last_axis, normalized


def _scaled(y: Op | str) -> Op:
    """y / sqrt(mean(y ** 2) + epsilon) * scale"""
    return Op("Mul", AnyOf(*normalized(y)), Const("scale"))


_CENTRED = Op("Sub", "x", Op("ReduceMean", "x", name="mean"), name="centred")


@rule(Op("Add", _scaled(_CENTRED), Const("shift")))
def layer_norm(
    patch: Patch, x: Value, mean: Node, mean_square: Node, epsilon: Array, scale: Array, shift: Array
) -> Value:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + shift"""
    require(is_over_last_axis(mean))
    return patch.op("LayerNormalization", x, *_vectors(x, scale, shift), **_settings(x, mean_square, epsilon))


@rule(_scaled(_CENTRED))
def layer_norm_without_shift(
    patch: Patch, x: Value, mean: Node, mean_square: Node, epsilon: Array, scale: Array
) -> Value:
    add = sole_user(patch.root.outputs[0])
    require(is_over_last_axis(mean) and not (add and is_op(add, "Add") and any(map(is_constant, add.inputs))))
    return patch.op("LayerNormalization", x, *_vectors(x, scale), **_settings(x, mean_square, epsilon))


@rule(_scaled("x"))
def rms_norm(patch: Patch, x: Value, mean_square: Node, epsilon: Array, scale: Array) -> Value:
    require(not is_centred(x))
    return patch.op("RMSNormalization", x, *_vectors(x, scale), **_settings(x, mean_square, epsilon))


def _settings(x: Value, mean_square: Node, epsilon: Array) -> dict[str, Any]:
    require(x.dtype == DataType.FLOAT and epsilon.size == 1 and is_over_last_axis(mean_square))
    return {"axis": -1, "epsilon": float(epsilon.item())}


def _vectors(x: Value, *arrays: Array) -> list[Array]:
    require(all(array.size == size_of(x, -1) and array.shape[-1:] == (array.size,) for array in arrays))
    return [array.ravel() for array in arrays]


@rule(Op("LayerNormalization", "x", Const("scale"), name="norm"))
def fold_norm_affine(patch: Patch, x: Value, scale: Array, norm: Node) -> dict[Value, Value]:
    """(norm(x) * scale + shift) @ W + b = norm(x) @ (scale * W) + (shift @ W + b)"""
    given = optional_operand(norm, 2)
    shift = np.zeros_like(scale) if given is None else require(constant(given))
    require((scale != 1).any() or shift.any())
    require(scale.shape == shift.shape == (size_of(x, -1),) and not any(map(is_used, norm.outputs[1:])))
    layers = require(Layer.reading(norm.outputs[0]))
    require(all(layer.axis == -1 for layer in layers) and np.isfinite(np.stack([scale, shift])).all())
    require(not shift.any() or all(layer.bias is not None for layer in layers), "it would add a bias")
    bare = patch.op("LayerNormalization", x, np.ones_like(scale), **attributes(norm))
    return {layer.output: layer.fold_input_affine(scale, shift).build(patch, bare) for layer in layers}


PASS = rule_pass(
    "norms",
    "fuse",
    "Write LayerNorm and RMSNorm as one operator where the opset has it, and fold LayerNorm's affine onward.",
    [layer_norm, layer_norm_without_shift, rms_norm, fold_norm_affine],
)
