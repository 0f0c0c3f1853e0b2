"""Leaves out the pixels that strided 1x1 Convs would skip, as between the stages of the first ResNets."""

from dataclasses import replace

import numpy as np

from fuser import Array, Node, Op, Patch, Value, dims, is_private, require, rule, rule_pass

from ..common.elementwise import Elementwise, per_channel
from ..common.layers import Layer
from ..common.nchwc import channels_of

_DEEPEST = 16  # nodes


@rule(Op("Conv", "x"))
def hoist_strides(patch: Patch, x: Value) -> dict[Value, Value]:
    """f(conv(z))[::s] = f(conv(z, stride s)), for elementwise f"""
    strides = require(Layer.of(patch.root)).strides
    require(max(strides) > 1 and channels_of(x))
    readers = require(Layer.reading(x))
    require(all(_skips_pixels(layer) and layer.strides == strides for layer in readers))
    replaced: list[Node] = [layer.nodes[0] for layer in readers]

    def subsampled(value: Value, depth: int) -> Value:
        node = value.producer() if depth and is_private(value, replaced) else None
        layer, work = Layer.of(node), Elementwise.ending_in(node)
        if layer and layer.op_type == "Conv" and layer.pads is not None:
            replaced.extend(layer.nodes)
            if layer.is_pointwise and is_private(layer.x, replaced):
                return layer.build(patch, subsampled(layer.x, depth - 1))
            return _with_strides(layer, np.multiply(layer.strides, strides)).build(patch)
        if work and all(dims(each) == dims(value) for each in work.inputs):
            replaced.extend(work.nodes)
            return work.build(patch, [subsampled(each, depth - 1) for each in work.inputs], per_channel)
        return _with_strides(Layer.identity(value), np.array(strides)).build(patch)

    small = subsampled(x, _DEEPEST)
    require(any(node.op_type == "Conv" for node in replaced[len(readers) :]))
    patch.take(*replaced)
    return {layer.output: _with_strides(layer, np.ones(2, int)).build(patch, small) for layer in readers}


def _skips_pixels(layer: Layer) -> bool:
    return layer.op_type == "Conv" and layer.kernel == (1, 1) and not layer.sees_border


def _with_strides(layer: Layer, strides: Array) -> Layer:
    geometry = {"strides": strides.tolist(), "dilations": layer.dilations, "pads": layer.pads}
    return replace(layer, geometry=geometry)


PASS = rule_pass(
    "hoist-strides",
    "fuse",
    "Move the stride of 1x1 Convs up into the Convs that compute their input.",
    [hoist_strides],
)
