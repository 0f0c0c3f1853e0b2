"""Layers that read the same tensor, such as Q, K and V, become one layer and a Split."""

from fuser import KEEP, Op, Patch, Value, require, rule, rule_pass

from ..common.layers import Layer
from ..common.nchwc import BLOCKS


@rule(Op("MatMul|Gemm|Conv"))
def merge_projections(patch: Patch) -> dict[Value, Value]:
    """layer(x, V), layer(x, W) = split(layer(x, concat(V, W)))"""
    first = require(Layer.starting_at(patch.root))
    users = [user for user in first.x.consumers() if user.graph is patch.root.graph]
    layers = [layer for layer in map(Layer.starting_at, users) if layer and first.is_parallel_to(layer)]
    require(len(layers) > 1 and min(layers, key=lambda layer: layer.output.name or "").output is first.output)
    if first.kernel:  # a Split leaves the blocked layout, so only Convs too narrow to fill a block gain
        require(all(layer.outputs < min(BLOCKS) for layer in layers))
    patch.take(*(node for layer in layers for node in layer.nodes))
    patch.choose(default=KEEP)
    sizes = [layer.outputs for layer in layers]
    axis = require(first.rank) + first.axis
    parts = patch.multi_op(
        "Split", Layer.stacked(layers).build(patch), outputs=len(sizes), axis=axis, split=sizes
    )
    return {layer.output: part for layer, part in zip(layers, parts, strict=True)}


PASS = rule_pass(
    "merge-projections",
    "fuse",
    "Merge Q/K/V, gate/up and other projections of one tensor, where that measures faster.",
    [merge_projections],
)
