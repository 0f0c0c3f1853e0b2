"""PRelu in operators that stay blocked."""

import math
from dataclasses import replace

import numpy as np

from fuser import (
    KEEP,
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    argument,
    is_op,
    require,
    rule,
    rule_pass,
    sole_user,
)

from ..common.activations import Activation
from ..common.elementwise import aligned
from ..common.layers import Layer
from ..common.nchwc import blocks, channels_of, follows_conv, has_pixels, whole_blocks
from ..common.numerics import is_finite, require_digits

_LEAST_SLOPE = 0.01


@rule(Op("PRelu", Op("Conv", name="conv"), Const("slope")))
def pool_before_prelu(patch: Patch, conv: Node, slope: Array) -> dict[Value, Value]:
    """maxpool(prelu(x)), with PRelu on the pooled pixels only.

    With M = maxpool(x), that is prelu(M) for a slope a >= 0. For a < 0 it is max(M, N) = N + relu(M - N),
    where N = maxpool(a * x) is one more channel of the Conv.
    """
    pool = require(_max_pool_after(patch.root))
    layer = require(Layer.of(conv))
    slopes = _slopes(layer.output, slope)
    count, falling = layer.outputs, np.flatnonzero(slopes < 0)
    require(layer.groups == 1 and np.isfinite(layer.bias_or_zeros).all())
    patch.take(patch.root, pool)
    is_free = count + len(falling) <= whole_blocks(count, min(blocks(patch)))
    patch.choose(default=None if is_free else KEEP)

    mirrored = layer.fold_output_affine(slopes, np.zeros(count))
    mirrored = replace(mirrored, weights=mirrored.weights[falling], bias=mirrored.bias_or_zeros[falling])
    pooled = patch.like(pool, Layer.stacked([layer, mirrored]).build(patch))
    maximum = np.eye(count, count + len(falling))
    other = maximum * slopes[:, None]
    other[falling] = np.eye(len(falling), count + len(falling), count)
    sign = np.where(slopes > 1, -1.0, 1.0)[:, None]  # there it is min(M, a * M) = -max(-M, -a * M)

    def mixed(matrix: Array) -> Value:
        return Layer("Conv", pooled, (sign * matrix)[..., None, None]).build(patch)

    result = patch.op("Add", patch.op("Relu", mixed(maximum - other)), mixed(other))
    return {pool.outputs[0]: patch.op("Mul", result, sign[..., None]) if (sign < 0).any() else result}


@rule(Op("Clip", Op("LeakyRelu", Op("Conv", name="conv"), name="leaky"), name="clip"))
def floored_leaky_relu(patch: Patch, conv: Node, leaky: Node, clip: Node) -> dict[Value, Value]:
    """max(x, a * x, c) = u + relu(u * (1 - a) / a), where u = relu(a * x - c) + c

    Relu is the one activation that costs a Conv no pass over its output. The rest never falls, so it
    can follow a MaxPool.
    """
    layer, slope = require(Layer.of(conv)), argument(leaky, "alpha")
    bounds = require(Activation.ending_at(clip.outputs[0])).settings
    floor, ones = bounds.get("min") or 0, np.ones(require(channels_of(layer.output)))
    require(_LEAST_SLOPE <= slope < 1 and floor < 0 and bounds.get("max") == math.inf)
    require(patch.context.options.precision == "fp32")
    pool = _max_pool_after(clip)
    patch.take(clip, pool or clip)
    require_digits(ones * floor / slope)
    patch.choose()
    raised = patch.op("Relu", layer.fold_output_affine(ones * slope, -ones * floor).build(patch))
    raised = patch.like(pool, raised) if pool else raised
    steeper = ones * (1 - slope) / slope
    positive = patch.op("Relu", Layer.depthwise(raised, steeper, steeper * floor).build(patch))
    result = patch.op("Add", Layer.depthwise(raised, ones, ones * floor).build(patch), positive)
    return {(pool or clip).outputs[0]: result}


@rule(Op("PRelu", "x", Const("slope")))
def prelu_as_depthwise(patch: Patch, x: Value, slope: Array) -> Value:
    """prelu(x) = a * x + (1 - a) * relu(x), and a scale that is not negative can go inside the Relu"""
    slopes = _slopes(x, slope)
    require(follows_conv(x) and has_pixels(x))
    patch.choose()
    if (slopes <= 1).all():
        bend = patch.op("Relu", Layer.depthwise(x, 1 - slopes).build(patch))
    else:
        bend = Layer.depthwise(patch.op("Relu", x), 1 - slopes).build(patch)
    return patch.op("Add", bend, Layer.depthwise(x, slopes).build(patch))


def _max_pool_after(node: Node) -> Node | None:
    """The MaxPool that alone reads the node, if a Conv can be put behind it."""
    pool = sole_user(node.outputs[0])
    is_plain = pool and is_op(pool, "MaxPool") and len(pool.outputs) == 1
    return pool if pool and is_plain and has_pixels(pool.outputs[0]) else None


def _slopes(x: Value, slope: Array) -> Array:
    channels, slope = require(channels_of(x)), aligned(slope, 4)
    require(slope.size == slope.shape[1], "the slope is not per channel")
    require(slope.size in (1, channels), "the slope widens its input")
    require(is_finite(x), "its input may be infinite")
    require_digits(slope)
    return np.broadcast_to(slope.ravel(), channels).astype(np.float64)


PASS = rule_pass(
    "prelu",
    "layout",
    "Write a per-channel PRelu, or a LeakyRelu with a floor, with Relu and depthwise Convs.",
    [pool_before_prelu, floored_leaky_relu, prelu_as_depthwise],
)
