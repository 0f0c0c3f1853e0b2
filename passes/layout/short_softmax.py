"""Spells out Softmax over a short axis, where the kernel's overhead for each row dominates."""

from dataclasses import replace

import numpy as np

from fuser import (
    AnyOf,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    argument,
    dims,
    operand,
    producer,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.layers import Layer
from ..common.products import left_product

_LONGEST_AXIS = 16
_LOGITS = Op("Softmax", AnyOf(Op("Transpose", "x", name="transpose"), "x"), name="softmax")
_SPELLED_OUT = Op("Div", "e", Op("ReduceSum", "e", name="total"))


@rule(_LOGITS)
def two_classes_from_differences(patch: Patch, x: Value, transpose: Node | None, softmax: Node) -> Value:
    """softmax(a, b) = 1 / (1 + exp(b - a, a - b)), and the Conv before can compute the differences"""
    layer = require(Layer.ending_at(x))
    require(
        layer.outputs == 2
        and layer.groups == 1
        and bool(layer.kernel)
        and np.isfinite(layer.bias_or_zeros).all()
    )
    require(_axis_in(x, transpose, softmax) == 1 and patch.context.options.precision in ("fp32", "int8"))
    patch.take(*layer.nodes)
    patch.choose()
    weights, bias = layer.weights.astype(np.float64), layer.bias_or_zeros
    differences = replace(layer, weights=weights[::-1] - weights, bias=bias[::-1] - bias).build(patch)
    if transpose:
        differences = patch.like(transpose, differences)
    # Not Sigmoid: the runtime's rounds small probabilities to zero.
    return patch.op("Reciprocal", patch.op("Add", patch.op("Exp", differences), 1.0))


@rule(_LOGITS)
def spell_out_short_softmax(patch: Patch, x: Value, transpose: Node | None, softmax: Node) -> Value:
    """softmax(x) = e / sum(e), where e = exp(x - max(x))"""
    axis = _axis_in(x, transpose, softmax)
    require(x.dtype == DataType.FLOAT and require(size_of(x, axis)) <= _LONGEST_AXIS)
    require(any(size != 1 for size in require(dims(x))[axis + 1 :]))
    patch.choose()
    exponential = patch.op("Exp", patch.op("Sub", x, patch.op("ReduceMax", x, axes=[axis])))
    result = patch.op("Div", exponential, patch.op("ReduceSum", exponential, axes=[axis]))
    return patch.like(transpose, result) if transpose else result


@rule(Op("Conv", Op("Transpose", _SPELLED_OUT, name="transpose", perm=[0, 2, 1, 3])))
def expectation_as_matmul(patch: Patch, e: Value, total: Node, transpose: Node) -> Value:
    """w . (e / sum(e)) = (w . e) / (1 . e), as in a detector that takes an expectation over bins"""
    layer = require(Layer.of(patch.root))
    require(layer.is_pointwise and layer.outputs == 1 and _reduces_rows(total))
    shift = require(producer(operand(require(producer(e, "Exp"))), "Sub"))
    peak = require(producer(operand(shift, 1), "ReduceMax"))
    is_normalised = operand(peak) is operand(shift) and _reduces_rows(peak)
    require(is_normalised, "the weighted sum could overflow or vanish")
    patch.choose()
    sums = left_product(patch, np.stack([layer.weights.ravel(), np.ones(layer.inputs)]), e)
    weighted, plain = (patch.op("Slice", sums, starts=[row], ends=[row + 1], axes=[2]) for row in (0, 1))
    mean = patch.like(transpose, patch.op("Div", weighted, plain))
    return patch.op("Add", mean, layer.bias_or_zeros) if layer.bias_or_zeros.any() else mean


def _reduces_rows(reduce: Node) -> bool:
    return argument(reduce, "axes") in ([2], [-2]) and bool(argument(reduce, "keepdims"))


def _axis_in(x: Value, transpose: Node | None, softmax: Node) -> int:
    """The axis of x that is normalised."""
    count = require(rank(x))
    axis: int = argument(softmax, "axis") % max(count, 1)
    if (softmax.version or 0) < 13:  # normalises over all the axes from there on
        require(all(size == 1 for size in require(dims(operand(softmax)))[axis + 1 :]))
    return argument(transpose, "perm", range(count)[::-1])[axis] if transpose else axis


PASS = rule_pass(
    "short-softmax",
    "layout",
    "Spell out a Softmax over a short axis that is not the last, where that measures faster.",
    [two_classes_from_differences, spell_out_short_softmax, expectation_as_matmul],
)
