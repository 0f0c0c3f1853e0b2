"""Clip and LeakyRelu stay blocked only when fused into a Conv, so those without one get one."""

from fuser import Op, Patch, Value, producer, require, rule, rule_pass, sole_user

from ..common.activations import Activation
from ..common.layers import Layer
from ..common.nchwc import NEEDS_CONV, channels_of, feeds_conv, follows_conv, has_pixels


@rule(Op("|".join(NEEDS_CONV), "x"))
def activation_behind_conv(patch: Patch, x: Value) -> Value:
    channels = require(channels_of(x))
    require(channels % 4 == 0 and not (producer(x, "Conv") and sole_user(x)))
    require(not producer(x, "Resize", "Upsample"))  # before-upsampling would move the Conv away again
    activation = require(Activation.around(patch.root))
    require(activation.nodes == (patch.root,) and follows_conv(x) and feeds_conv(activation.output))
    require(has_pixels(x) or has_pixels(activation.output))
    patch.choose()
    return activation.build(patch, Layer.identity(x).build(patch))


PASS = rule_pass(
    "stray-activations",
    "layout",
    "Put a Clip or LeakyRelu that follows no Conv behind a depthwise one.",
    [activation_behind_conv],
)
