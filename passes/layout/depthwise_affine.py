"""A scale and shift that no weights could take becomes a Conv, so that the tensor stays blocked."""

from fuser import Op, Patch, Value, dims, require, rule, rule_pass, sole_user

from ..common.affine import OP_TYPES, Affine
from ..common.layers import Layer
from ..common.nchwc import channels_of, feeds_conv, follows_conv, has_pixels


@rule(Op(OP_TYPES))
def affine_as_depthwise(patch: Patch) -> Value:
    result = patch.root.outputs[0]
    channels = require(channels_of(result))
    require(Affine.of(sole_user(result)) is None)  # wait for the end of the run
    affine = require(Affine.ending_at(result))
    require(dims(affine.x) == dims(result) and channels % 4 == 0 and channels >= 8)
    scale, shift = affine.per_channel(-3, channels, 4)
    before, after = follows_conv(affine.x), feeds_conv(result)
    require((before or after) and (has_pixels(result) or has_pixels(affine.x)))
    patch.take(*affine.nodes)
    if not (before and after):
        patch.choose()
    return Layer.depthwise(affine.x, scale, shift).build(patch)


PASS = rule_pass(
    "depthwise-affine",
    "layout",
    "Write a scale and shift that is left beside a Conv as a 1x1 depthwise Conv.",
    [affine_as_depthwise],
)
