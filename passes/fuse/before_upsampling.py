"""Pointwise work moves before an upsampling, where there are fewer pixels."""

import math
from itertools import groupby

from fuser import Node, Op, Patch, Value, argument, dims, operand, operands, require, rule, rule_pass

from ..common import elementwise
from ..common.elementwise import Elementwise, per_channel
from ..common.layers import Layer
from ..common.upsampling import Upsampling, spatial_scales, upsample


@rule(Op("Conv", Op("Resize|Upsample", name="resize", mode=("nearest", "linear"))))
def pointwise_conv_first(patch: Patch, resize: Node) -> Value:
    """conv(resize(x)) = resize(conv(x)): interpolation weights sum to 1, so the bias commutes too"""
    layer = require(Layer.of(patch.root))
    require(layer.is_pointwise)
    require(math.prod(require(spatial_scales(resize))) > 1)
    small = layer.build(patch, operand(resize))
    if argument(resize, "scales"):
        return patch.like(resize, small)
    sizes = require(dims(layer.output))
    return patch.like(resize, small, sizes=[sizes[axis] for axis in argument(resize, "axes", range(4))])


@rule(Op(elementwise.OP_TYPES))
def elementwise_first(patch: Patch) -> Value:
    """f(upsample(x)) = upsample(f(x)), for nearest upsampling only"""
    require(any(map(Upsampling.of, patch.root.inputs)) or patch.root.op_type == "Mul")
    work = require(Elementwise.ending_in(patch.root))
    parts = [require(Upsampling.of(value)) for value in work.inputs]
    require(all(_is_same_grid(parts[0], part) for part in parts))
    patch.take(*work.nodes, *(part.node for part in parts))
    return upsample(patch, work.build(patch, [part.x for part in parts], per_channel), parts[0].factors)


def _is_same_grid(first: Upsampling, second: Upsampling) -> bool:
    """Whether both have the same factors and input size. A broadcast input would not commute."""
    return first.factors == second.factors and require(dims(first.x))[2:] == require(dims(second.x))[2:]


@rule(Op("Concat", name="concat", axis=(1, -3)))
def concat_first(patch: Patch, concat: Node) -> Value:
    """concat(upsample(a, 4), upsample(b, 2), c) = concat(upsample(concat(upsample(a, 2), b), 2), c)"""
    parts: list[Value] = []
    for _, run in groupby(operands(concat), lambda value: Upsampling.of(value) is not None):
        values = list(run)
        found = [each for each in map(Upsampling.of, values) if each]
        rows, columns = (math.gcd(*(each.factors[axis] for each in found)) for axis in (0, 1))
        if len(found) < 2 or rows * columns == 1:
            parts += values
            continue
        patch.take(*(each.node for each in found))
        small = [
            upsample(patch, each.x, (each.factors[0] // rows, each.factors[1] // columns)) for each in found
        ]
        parts.append(upsample(patch, patch.op("Concat", *small, axis=1), (rows, columns)))
    require(len(parts) < len(concat.inputs))
    return patch.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]


PASS = rule_pass(
    "before-upsampling",
    "fuse",
    "Move pointwise Convs, activations and Concats before an upsampling.",
    [pointwise_conv_first, elementwise_first, concat_first],
)
