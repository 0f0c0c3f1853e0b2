"""Work moves behind a pooling, where there are fewer pixels."""

import math

from fuser import (
    Node,
    Op,
    Patch,
    Value,
    argument,
    at_least,
    constant,
    dims,
    operand,
    rank,
    require,
    rule,
    rule_pass,
)

from ..common.activations import Activation
from ..common.layers import Layer
from ..common.nchwc import has_pixels
from ..common.numerics import is_finite, require_digits

_MAY_BE_INFINITE = "a pool may turn -inf into the lowest float"
_VALLEYS = ("Gelu", "SiLU", "HardSwish", "Mish")


@rule(Op("MaxPool|GlobalMaxPool", "y", name="pool"))
def rising_activation_last(patch: Patch, y: Value, pool: Node) -> Value:
    """max(f(x)) = f(max(x)), if f never falls"""
    activation = require(Activation.ending_at(y))
    require(activation.is_rising)
    require(activation.kind != "LeakyRelu" or is_finite(activation.x), _MAY_BE_INFINITE)
    is_free = activation.kind not in ("Elu", "Softplus") and Layer.ending_at(activation.x) is not None
    require(not is_free)  # the runtime fuses these into the layer
    patch.take(*activation.nodes)
    return activation.build(patch, patch.like(pool, activation.x))


@rule(Op("MaxPool|GlobalMaxPool", Op("PRelu", "x", name="prelu"), name="pool"))
def rising_prelu_last(patch: Patch, x: Value, prelu: Node, pool: Node) -> Value:
    slope = require(constant(operand(prelu, 1)))
    spatial = require(rank(x)) - 2
    require((slope >= 0).all() and set(slope.shape[-spatial:]) <= {1}, "a slope is negative or per element")
    require(dims(x) == dims(prelu.outputs[0]))
    require(is_finite(x), _MAY_BE_INFINITE)
    return patch.like(prelu, patch.like(pool, x))


@rule(Op("GlobalMaxPool", "y", name="pool"))
def valley_activation_last(patch: Patch, y: Value, pool: Node) -> Value:
    """max(f(x)) = max(f(max(x)), f(min(x))), if f falls to one minimum and then rises"""
    activation = require(Activation.ending_at(y))
    require(activation.kind in _VALLEYS)
    require(is_finite(activation.x), _MAY_BE_INFINITE)
    patch.take(*activation.nodes)
    patch.choose()
    lowest = patch.op("ReduceMin", activation.x, axes=list(range(2, require(rank(y)))))
    return patch.op(
        "Max", *(activation.build(patch, end) for end in (patch.like(pool, activation.x), lowest))
    )


@rule(Op("GlobalAveragePool|AveragePool", Op("Conv", name="conv"), name="pool"))
def pointwise_conv_last(patch: Patch, conv: Node, pool: Node) -> Value:
    """mean(conv(x)) = conv(mean(x))"""
    layer = require(Layer.of(conv))
    require(layer.is_pointwise)
    if pool.op_type == "AveragePool":
        require(math.prod(argument(pool, "strides", [1])) > 1 and has_pixels(pool.outputs[0]))
        require(not layer.bias_or_zeros.any() or _keeps_level(pool), "zeros would dilute the bias")
    require_digits(layer.bias_or_zeros)
    return layer.build(patch, patch.like(pool, layer.x))


def _keeps_level(pool: Node) -> bool:
    """Whether the AveragePool of a constant image is that constant."""
    if max(argument(pool, "dilations", [1])) > 1:  # a window may then miss the image
        return False
    if not argument(pool, "count_include_pad"):
        return True
    is_plain = argument(pool, "auto_pad") in ("NOTSET", "VALID") and not argument(pool, "ceil_mode")
    # onnxruntime also fills up an image that is smaller than the window.
    sizes = require(dims(operand(pool)))[2:]
    fits = all(map(at_least, sizes, argument(pool, "kernel_shape"), strict=False))
    return is_plain and fits and not any(argument(pool, "pads", []))


PASS = rule_pass(
    "after-pooling",
    "fuse",
    "Move activations behind a max pooling, and pointwise Convs behind an average.",
    [rising_activation_last, rising_prelu_last, valley_activation_last, pointwise_conv_last],
)
