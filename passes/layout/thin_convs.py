"""A Conv with few outputs fills a fraction of an NCHWc block, so it computes several pixels as channels."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from fuser import KEEP, Op, Patch, Value, require, rule, rule_pass, size_of

from ..common.layers import Layer
from ..common.nchwc import blocks, channels_of, whole_blocks
from ..common.polyphase import cropped, interleaved_pixels, measured

_MOST_OUTPUTS = 8
_SIDES = (1, 2, 4, 8, 16, 32)
_LONE_BLOCK = 1.4  # the time of a product when a Conv has one block of outputs, over that with several
_LEAST_GAIN = 1.4  # the factor in cost from which tiles pay for shuffling their pixels back

type Tile = tuple[int, ...]


@rule(Op("Conv"))
def pixels_as_channels(patch: Patch) -> Value:
    """One window of a longer kernel and stride covers a tile of outputs. Each gets a shifted kernel."""
    layer = require(Layer.of(patch.root))
    require(channels_of(layer.x) and layer.groups == 1 and layer.outputs <= _MOST_OUTPUTS)
    pads = require(layer.pads)
    require(min(pads) >= 0 and patch.context.options.precision == "fp32")
    sides = [_SIDES if dilation == 1 else (1,) for dilation in layer.dilations]
    costs = {tile: _cost(layer, tile, max(blocks(patch))) for tile in product(*sides)}
    tile = min(costs, key=costs.__getitem__)
    require(costs[tile] * _LEAST_GAIN <= costs[1, 1])
    patch.choose(default=KEEP)

    def length(axis: int) -> int | Value:
        span = (layer.kernel[axis] - 1) * layer.dilations[axis] + 1
        return measured(patch, layer.x, axis, sum(pads[axis::2]) + 1 - span, layer.strides[axis])

    pixels = interleaved_pixels(patch, _tiled(layer, tile).build(patch), tile)
    pixels = cropped(patch, pixels, {1 + axis: length(axis) for axis in (0, 1) if tile[axis] > 1})
    return patch.op("Transpose", pixels, perm=[0, 3, 1, 2])


def _cost(layer: Layer, tile: Tile, block: int) -> float:
    """The products for each pixel of the output and each input channel, idle ones included."""
    channels = whole_blocks(math.prod(tile) * layer.outputs, block)
    cost = channels * (_LONE_BLOCK if channels == block else 1)
    for axis, side in enumerate(tile):
        size = size_of(layer.output, 2 + axis)
        windows_per_pixel = math.ceil(size / side) / size if size else 1 / side
        cost *= windows_per_pixel * (layer.kernel[axis] + (side - 1) * layer.strides[axis])
    return cost


def _tiled(layer: Layer, tile: Tile) -> Layer:
    """The Conv whose channel (p, q, c) is channel c at row p and column q of each tile."""
    extra = np.subtract(tile, 1) * layer.strides
    shifts = np.array([*np.ndindex(tile)]) * layer.strides
    kernels = [
        np.pad(layer.weights, [(0, 0), (0, 0), *zip(each, extra - each, strict=True)]) for each in shifts
    ]
    geometry = {
        "strides": np.multiply(tile, layer.strides).tolist(),
        "dilations": layer.dilations,
        "pads": np.add(require(layer.pads), [0, 0, *extra]).tolist(),
    }
    bias = np.tile(layer.bias_or_zeros, len(kernels))
    return replace(layer, weights=np.concatenate(kernels), bias=bias, geometry=geometry)


PASS = rule_pass(
    "thin-convs",
    "layout",
    "Let a Conv with few outputs compute several pixels as channels, where that measures faster.",
    [pixels_as_channels],
)
