"""A grouped Conv is blocked only if its groups are whole blocks, so narrow groups are merged."""

import math
from dataclasses import replace

import numpy as np

from fuser import KEEP, Op, Patch, Refusal, Value, require, rule, rule_pass

from ..common.channels import ChannelGroup
from ..common.layers import Layer
from ..common.nchwc import blocks, channels_of, whole_blocks


@rule(Op("Conv"))
def widen_groups(patch: Patch) -> dict[Value, Value]:
    """Several groups are one with block-diagonal weights. Idle groups fill up the last one."""
    layer = require(Layer.of(patch.root))
    require(channels_of(layer.x) and layer.groups > 1 and not layer.is_depthwise)
    require(patch.context.options.precision == "fp32")
    width = math.gcd(layer.inputs, layer.outputs) // layer.groups
    # By block size: how many groups become one, and those counts that need no idle group.
    merged = {str(block): block // math.gcd(block, width) for block in blocks(patch) if width % block}
    even = {option: count for option, count in merged.items() if layer.groups % count == 0}
    channels = _paddable(layer) if even != merged else None
    options = merged if channels else even
    require(bool(options))
    patch.take(*(channels.nodes if channels else ()))
    count = options[patch.choose(*options, default=KEEP)]
    wide = _block_diagonal(layer, count)
    if channels is None:
        return {layer.output: wide.build(patch)}
    order = np.r_[: layer.outputs, [-1] * (wide.outputs - layer.outputs)].astype(int)
    return channels.rebuilt(patch, order, grouped=wide)


def _paddable(layer: Layer) -> ChannelGroup | None:
    """The tensors that must get idle channels if the layer gets idle groups, or None if one cannot."""
    try:
        require(layer.inputs == layer.outputs)
        return ChannelGroup.around(layer.output, layer.outputs, layer.axis, through=layer.nodes[0])
    except Refusal:
        return None


def _block_diagonal(layer: Layer, count: int) -> Layer:
    """The layer with each `count` of its groups as one."""
    groups, outputs = whole_blocks(layer.groups, count), layer.outputs // layer.groups
    idle = (groups - layer.groups) * outputs
    weights = np.pad(layer.weights, [(0, idle), (0, 0), (0, 0), (0, 0)])
    by_group = weights.reshape(-1, count, outputs, *weights.shape[1:])
    wide = np.zeros((len(by_group), count, outputs, count, *weights.shape[1:]), weights.dtype)
    for index in range(count):
        wide[:, index, :, index] = by_group[:, index]
    return replace(
        layer,
        weights=wide.reshape(len(weights), -1, *layer.kernel),
        bias=np.pad(layer.bias_or_zeros, (0, idle)),
        groups=groups // count,
    )


PASS = rule_pass(
    "widen-groups",
    "layout",
    "Merge the narrow groups of a Conv into whole blocks of 8 or 16, where that measures faster.",
    [widen_groups],
)
