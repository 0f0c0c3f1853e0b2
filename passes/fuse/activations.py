"""One form for each activation, however the exporter spelled it."""

from fuser import (
    AnyOf,
    Array,
    Const,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    dims,
    rank,
    require,
    rule,
    rule_pass,
    sole_user,
)

from ..common.activations import Activation, clipped_line


@rule(Op("Mul|Div|Add"))
def canonical_activation(patch: Patch) -> Value:
    """HardSigmoid, HardSwish, SiLU, Gelu or Mish, as one operator or as onnxruntime recognises it."""
    result = patch.root.outputs[0]
    found = require(Activation.scaled_ending_at(result))
    if user := sole_user(result):
        longer = Activation.scaled_ending_at(user.outputs[0])
        require(longer is None or patch.root not in longer.nodes)
    patch.take(*found.nodes)
    return found.build(patch, found.x)


@rule(Op("Clip", Op("Add|Sub|Mul|Div"), name="clip", min=0, max=1))
def clipped_line_as_hard_sigmoid(patch: Patch, clip: Node) -> Value:
    """clip(alpha * x + beta, 0, 1) = hardsigmoid(x)"""
    found = clipped_line(clip, 1.0)
    require(bool(found.nodes) and found.x.dtype == DataType.FLOAT)
    return found.build(patch, found.x)


@rule(Op("Min", AnyOf(Op("Relu", "x"), Op("Max", "x", Const("low"))), Const("high")))
def floor_then_ceiling_as_clip(patch: Patch, x: Value, low: Array | None, high: Array) -> Value:
    """min(max(x, low), high) = clip(x, low, high), as in Relu6"""
    return _clip(patch, x, low, high)


@rule(Op("Relu", Op("Min", "x", Const("high"))))
def ceiling_then_relu_as_clip(patch: Patch, x: Value, high: Array) -> Value:
    return _clip(patch, x, None, high)


@rule(Op("Max", Op("Min", "x", Const("high")), Const("low")))
def ceiling_then_floor_as_clip(patch: Patch, x: Value, low: Array, high: Array) -> Value:
    return _clip(patch, x, low, high)


@rule(Op("Max", "x", 0.0))
def max_as_relu(patch: Patch, x: Value) -> Value:
    require(x.dtype == DataType.FLOAT and rank(x) is not None)
    return patch.op("Relu", x)


@rule(Op("PRelu", "x", Const("slope")))
def one_slope_as_leaky_relu(patch: Patch, x: Value, slope: Array) -> Value:
    require(x.dtype == DataType.FLOAT and slope.size > 0 and (slope == slope.flat[0]).all())
    require(require(dims(x)) == dims(patch.root.outputs[0]), "the slope may widen its input")
    return patch.op("LeakyRelu", x, alpha=float(slope.flat[0]))


def _clip(patch: Patch, x: Value, low: Array | None, high: Array) -> Value:
    bounds = [high] if low is None else [low, high]
    require(
        x.dtype == DataType.FLOAT and all(each.size == 1 and each.ndim <= (rank(x) or 0) for each in bounds)
    )
    bottom, top = 0.0 if low is None else float(low.item()), float(high.item())
    require(bottom <= top, "the bounds cross")
    return patch.op("Clip", x, min=bottom, max=top)


PASS = rule_pass(
    "activations",
    "fuse",
    "Write HardSigmoid, HardSwish, SiLU, Gelu, Relu6 and Mish in the one form that onnxruntime fuses.",
    [
        canonical_activation,
        clipped_line_as_hard_sigmoid,
        floor_then_ceiling_as_clip,
        ceiling_then_relu_as_clip,
        ceiling_then_floor_as_clip,
        max_as_relu,
        one_slope_as_leaky_relu,
    ],
)
