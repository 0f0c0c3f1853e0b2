"""Layers that read the same tensor, such as Q, K and V, become one layer and a Split."""

from fuser import KEEP, Op, Patch, Value, name_of, require, rule, rule_pass, users

from ..common.layers import Layer
from ..common.nchwc import blocks


@rule(Op("MatMul|Gemm|Conv"))
def merge_projections(patch: Patch) -> dict[Value, Value]:
    """layer(x, V), layer(x, W) = split(layer(x, concat(V, W)))"""
    first = require(Layer.starting_at(patch.root))
    require(first.groups == 1)
    readers = (Layer.starting_at(user) for user in users(first.x) if user.graph is patch.root.graph)
    parallel = (layer for layer in readers if layer and first.is_parallel_to(layer))
    require(next(parallel).output is first.output)  # only the first reader looks at all the others
    layers = sorted([first, *parallel], key=lambda layer: name_of(layer.output))
    require(len(layers) > 1)
    if first.kernel:  # a Split leaves the blocked layout, so only Convs too narrow to fill a block gain
        require(all(layer.outputs < min(blocks(patch)) for layer in layers))
    patch.take(*(node for layer in layers for node in layer.nodes))
    patch.choose(default=KEEP, at=layers[0].nodes[0])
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
