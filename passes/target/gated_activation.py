"""SwiGLU and GeGLU, `activation(gate) * up`, as CUDA's single kernels."""

from dataclasses import replace

import numpy as np

from fuser import (
    MICROSOFT,
    Array,
    Node,
    Op,
    Patch,
    Value,
    argument,
    at_least,
    dims,
    operand,
    producer,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.activations import Activation
from ..common.biased import FLOATS, float_layer, split_bias
from ..common.fused_gelu import gelu_ending_at
from ..common.layers import Layer

_BIAS_SPLIT_GELU_WIDTHS = (2560, 5120, 6144, 10240, 12288)
_PRODUCT = Op("Mul", "activated", "up")


@rule(_PRODUCT)
def geglu(patch: Patch, activated: Value, up: Value) -> Value:
    """up * gelu(gate) = BiasSplitGelu([up, gate] without their biases, the biases)"""
    gelu = require(gelu_ending_at(activated))
    require(patch.supports("BiasSplitGelu", up.dtype, MICROSOFT) and dims(up) == dims(gelu.x))
    fits = rank(up) == 3 and 2 * (size_of(up, -1) or 0) in _BIAS_SPLIT_GELU_WIDTHS
    require(fits and gelu.settings["approximate"] == "none", "it is outside BiasSplitGelu's limits")
    require(
        all(at_least(size, 1) for size in dims(up) or ()),
        "BiasSplitGelu fails on an empty input; try --fix-shape",
    )
    patch.take(*gelu.nodes)
    both, bias = _side_by_side(patch, up, gelu.x)
    return patch.op("BiasSplitGelu", both, bias, domain=MICROSOFT)


@rule(_PRODUCT)
def swiglu_of_halves(patch: Patch, activated: Value, up: Value) -> Value:
    """silu(gate) * up = SwiGLU([gate, up]), which saves the Split or the second MatMul"""
    both, bias = _side_by_side(patch, _take_silu(patch, activated, up), up)
    both = patch.op("Add", both, bias) if bias.any() else both
    return patch.op("SwiGLU", both, domain=MICROSOFT)


@rule(_PRODUCT)
def swiglu(patch: Patch, activated: Value, up: Value) -> Value:
    return patch.op("SwiGLU", _take_silu(patch, activated, up), up, domain=MICROSOFT)


def _take_silu(patch: Patch, activated: Value, up: Value) -> Value:
    silu = require(Activation.ending_at(activated))
    require(silu.kind == "SiLU" and patch.supports("SwiGLU", up.dtype, MICROSOFT) and up is not activated)
    require(bool(dims(up)) and dims(up) == dims(silu.x), "SwiGLU does not broadcast")
    patch.take(*silu.nodes)
    return silu.x


def _side_by_side(patch: Patch, left: Value, right: Value) -> tuple[Value, Array]:
    """A tensor and a bias whose sum is `left` and `right`, joined along the last axis."""
    require(left is not right)
    (left, left_bias), (right, right_bias) = split_bias(patch, left), split_bias(patch, right)
    bias, first, second = np.concatenate([left_bias, right_bias]), _half(left), _half(right)
    if first and second and first[0].inputs[0] is second[0].inputs[0] and (first[1], second[1]) == (0, 1):
        patch.take(first[0], second[0])
        both, shared_bias = split_bias(patch, operand(first[0]))
        return both, bias + shared_bias
    a, b = _projection(patch, left), _projection(patch, right)
    require(a.x is b.x and (a.op_type, a.geometry) == (b.op_type, b.geometry))
    merged = replace(a, weights=np.concatenate([a.weights, b.weights]), bias=None)
    return merged.build(patch), bias + np.concatenate([a.bias_or_zeros, b.bias_or_zeros])


def _projection(patch: Patch, value: Value) -> Layer:
    """The dense layer that computes the value, or that half of a wider one."""
    half = _half(value)
    layer = require(Layer.ending_at(operand(half[0]) if half else value, FLOATS))
    require(not layer.kernel)
    patch.take(float_layer(layer.nodes[0]), *layer.nodes)
    if half is None:
        return layer
    patch.take(half[0])
    return replace(
        layer, weights=np.split(layer.weights, 2)[half[1]], bias=np.split(layer.bias_or_zeros, 2)[half[1]]
    )


def _half(value: Value) -> tuple[Node, int] | None:
    """The node that cuts the value out as one half of a last axis, and which half."""
    cut = producer(value, "Split", "Slice")
    if cut is None or not (width := size_of(value, -1)) or size_of(operand(cut), -1) != 2 * width:
        return None
    last = (-1, (rank(value) or 0) - 1)
    if cut.op_type == "Split":
        return (cut, value.index() or 0) if len(cut.outputs) == 2 else None
    starts = argument(cut, "starts")
    if len(starts) != 1 or argument(cut, "axes", [0])[0] not in last or argument(cut, "steps", [1]) != [1]:
        return None
    position = {0: 0, -2 * width: 0, width: 1, -width: 1}.get(starts[0])
    return None if position is None else (cut, position)


PASS = rule_pass(
    "gated-activation",
    "target",
    "Write GeGLU and SwiGLU as BiasSplitGelu and SwiGLU.",
    [geglu, swiglu_of_halves, swiglu],
    targets=("cuda",),
)
