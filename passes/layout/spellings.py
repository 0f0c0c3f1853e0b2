"""Operators that stay blocked only when they are written in one particular way."""

import math

from fuser import (
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    argument,
    attributes,
    operands,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.nchwc import channels_of, follows_conv
from ..common.numerics import is_finite
from ..common.upsampling import Upsampling, upsample

_LONGEST_SUM = 4096
"""The blocked pool adds pixel after pixel, so on an even image its rounding errors add up."""


@rule(Op("ReduceMean|ReduceMax", "x", name="reduce"))
def reduction_as_global_pool(patch: Patch, x: Value, reduce: Node) -> Value:
    require(channels_of(x))
    require(sorted(axis % 4 for axis in argument(reduce, "axes", [])) == [2, 3] and follows_conv(x))
    if reduce.op_type == "ReduceMax":
        require(is_finite(x), "the pool would turn -inf into the lowest float")
    else:
        height, width = (size_of(x, axis) or math.inf for axis in (2, 3))
        require(max(height, width) <= _LONGEST_SUM, "a sum that may be this long would lose digits")
        if height * width > _LONGEST_SUM:
            require(patch.context.options.precision == "fp32")
            x = patch.op("AveragePool", x, kernel_shape=[height, 1])
    pooled = patch.op("GlobalAveragePool" if reduce.op_type == "ReduceMean" else "GlobalMaxPool", x)
    return pooled if argument(reduce, "keepdims") else patch.op("Flatten", pooled)


@rule(Op("Resize", name="resize"))
def resize_by_scales(patch: Patch, resize: Node) -> Value:
    """Nearest upsampling as `asymmetric` and `floor`, which picks the same pixels."""
    found = require(Upsampling.of(resize.outputs[0]))
    given = attributes(resize)
    is_plain = (
        given.get("nearest_mode") == "floor" and given.get("coordinate_transformation_mode") == "asymmetric"
    )
    require(patch.opset > 10 and not (is_plain and argument(resize, "scales") and "axes" not in given))
    require(channels_of(found.x))
    return upsample(patch, found.x, found.factors)


@rule(Op("Concat", name="concat", axis=-3))
def concat_on_axis_one(patch: Patch, concat: Node) -> Value:
    require(channels_of(concat.outputs[0]))
    return patch.op("Concat", *operands(concat), axis=1)


@rule(Op("Max|Min", "x", Const("bound")))
def one_bound_as_clip(patch: Patch, x: Value, bound: Array) -> Value:
    """max(x, low) = clip(x, low, inf), which can join a Conv. An omitted bound would be finite."""
    require(channels_of(x) and bound.size == 1 and bound.ndim <= 4 and math.isfinite(bound.item()))
    require(follows_conv(x) and patch.context.options.precision == "fp32")  # int8 takes it as it is
    low, high = (bound.item(), math.inf) if patch.root.op_type == "Max" else (-math.inf, bound.item())
    return patch.op("Clip", x, min=low, max=high)


PASS = rule_pass(
    "blocked-spellings",
    "layout",
    "Spell ReduceMean, nearest Resize, Concat, Max and Min in the forms that onnxruntime keeps blocked.",
    [reduction_as_global_pool, resize_by_scales, concat_on_axis_one, one_bound_as_clip],
)
