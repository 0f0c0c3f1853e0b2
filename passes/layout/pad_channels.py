"""Pads channels to a multiple of the NCHWc block size, so that Convs and pools can stay blocked."""

import numpy as np

from fuser import KEEP, Op, Patch, Value, dims, is_op, require, rule, rule_pass

from ..common.channels import ChannelGroup
from ..common.layers import Layer
from ..common.nchwc import POOLS, blocks, channels_of, whole_blocks


@rule(Op("Conv"))
def pad_channels(patch: Patch) -> dict[Value, Value]:
    layer = require(Layer.of(patch.root))
    count = require(channels_of(layer.output))
    require(layer.groups == 1 and count % max(blocks(patch)) != 0)
    group = ChannelGroup.around(layer.output, count, layer.axis)
    require(min(group.writers, key=lambda value: value.name or "") is layer.output)
    has_pool = any(is_op(node, *POOLS) for node in group.steps.values())

    def is_harmed(block: int) -> bool:
        return count % 4 != 0 or count < block or (has_pool and count % block != 0)

    sizes = sorted({whole_blocks(count, block) for block in blocks(patch) if is_harmed(block)} - {count})
    require(bool(sizes))
    patch.take(*group.nodes)
    padded = sizes[-1]
    if any(require(dims(value))[2:] != (1, 1) for value in group.writers):  # else too little work to time
        default = str(sizes[0]) if is_harmed(min(blocks(patch))) and sizes[0] < 2 * count else KEEP
        padded = int(patch.choose(*map(str, sizes), default=default))
    return group.rebuilt(patch, np.r_[:count, [-1] * (padded - count)])


PASS = rule_pass("pad-channels", "layout", "Pad channel counts to whole blocks of 8 or 16.", [pad_channels])
