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
    argument,
    attributes,
    constant,
    dims,
    is_constant,
    is_op,
    is_used,
    operand,
    optional_operand,
    producer,
    require,
    rule,
    rule_pass,
    size_of,
    sole_user,
)

from ..common.layers import Layer

_MEAN_SQUARE = Op("ReduceMean", AnyOf(Op("Pow", "y", 2.0), Op("Mul", "y", "y")), name="mean_square")
_SPREAD = Op("Sqrt", Op("Add", _MEAN_SQUARE, Const("epsilon")))
_INVERSE = AnyOf(Op("Reciprocal", _SPREAD), Op("Div", 1.0, _SPREAD))
_SCALED = Op("Mul", AnyOf(Op("Div", "y", _SPREAD), Op("Mul", "y", _INVERSE)), Const("scale"))


@rule(Op("Add", _SCALED, Const("shift")))
def layer_norm(
    patch: Patch, y: Value, mean_square: Node, epsilon: Array, scale: Array, shift: Array
) -> Value:
    """(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + shift"""
    return _layer_norm(patch, y, mean_square, epsilon, scale, shift)


@rule(_SCALED)
def norm_without_shift(patch: Patch, y: Value, mean_square: Node, epsilon: Array, scale: Array) -> Value:
    """LayerNorm if y is centred, and else RMSNorm: y / sqrt(mean(y ** 2) + epsilon) * scale"""
    if _centring(y):
        add = sole_user(patch.root.outputs[0])
        require(not (add and is_op(add, "Add") and any(map(is_constant, add.inputs))))  # see `layer_norm`
        return _layer_norm(patch, y, mean_square, epsilon, scale)
    settings, (scale,) = _settings(y, mean_square, epsilon), _vectors(y, scale)
    return patch.op("RMSNormalization", y, scale, **settings)


def _layer_norm(patch: Patch, y: Value, mean_square: Node, epsilon: Array, *affine: Array) -> Value:
    subtract, mean = require(_centring(y))
    patch.take(subtract, mean)
    x = operand(subtract)
    return patch.op("LayerNormalization", x, *_vectors(x, *affine), **_settings(x, mean_square, epsilon))


def _centring(y: Value) -> tuple[Node, Node] | None:
    subtract = producer(y, "Sub")
    mean = subtract and producer(subtract.inputs[1], "ReduceMean")
    fits = subtract and mean and mean.inputs[0] is subtract.inputs[0] and _is_over_last_axis(mean)
    return (subtract, mean) if subtract and mean and fits else None


def _is_over_last_axis(mean: Node) -> bool:
    last = len(require(dims(operand(mean)))) - 1
    return argument(mean, "axes") in ([-1], [last]) and bool(argument(mean, "keepdims"))


def _settings(x: Value, mean_square: Node, epsilon: Array) -> dict[str, Any]:
    require(x.dtype == DataType.FLOAT and epsilon.size == 1 and _is_over_last_axis(mean_square))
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
    require(all(layer.axis == -1 for layer in layers) and np.isfinite([scale, shift]).all())
    require(not shift.any() or all(layer.bias is not None for layer in layers), "it would add a bias")
    bare = patch.op("LayerNormalization", x, np.ones_like(scale), **attributes(norm))
    return {layer.output: layer.after(scale, shift).build(patch, bare) for layer in layers}


PASS = rule_pass(
    "norms",
    "fuse",
    "Write LayerNorm and RMSNorm as one operator where the opset has it, and fold LayerNorm's affine onward.",
    [layer_norm, norm_without_shift, fold_norm_affine],
)
