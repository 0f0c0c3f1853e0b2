"""ConvTranspose, which has no NCHWc kernel, as a sub-pixel Conv and a pixel shuffle.

The Conv computes every phase of the stride.
"""

import math
from dataclasses import replace

import numpy as np

from fuser import KEEP, DataType, Op, Patch, Value, require, rule, rule_pass, sole_user

from ..common.activations import Activation
from ..common.layers import Layer
from ..common.polyphase import interleaved_pixels

_FEW_CHANNELS = 16


@rule(Op("ConvTranspose"))
def shuffle_once(patch: Patch) -> dict[Value, Value]:
    """Of two ConvTransposes whose kernels don't overlap, the first can leave its phases in channels."""
    first = _plain(Layer.of(patch.root))
    user = require(next(iter(first.output.consumers()), None))
    activation = Activation.around(user)
    require(activation is None or activation.x is first.output)
    second = _plain(Layer.of(sole_user(activation.output if activation else first.output)))
    between = activation.nodes if activation else ()
    require(all(len(each.kernel) == 2 and _tiles(each) for each in (first, second)))
    require(not first.output.is_graph_output() and set(first.output.consumers()) <= {*between, *second.nodes})
    patch.take(*second.nodes, *between)
    patch.choose(default=None if second.outputs * math.prod(second.kernel) <= _FEW_CHANNELS else KEEP)
    phases = _phase_conv(first).build(patch)
    rows, columns = (np.eye(size) for size in first.kernel)
    weights = np.einsum("ocij,pr,qs->opqcrisj", second.weights, rows, columns)
    strides = [a * b for a, b in zip(first.kernel, second.kernel, strict=True)]
    merged = replace(
        second, weights=weights.reshape(second.outputs, -1, *strides), geometry={"strides": strides}
    )
    return {second.output: merged.build(patch, activation.build(patch, phases) if activation else phases)}


@rule(Op("ConvTranspose"))
def conv_then_shuffle(patch: Patch) -> Value:
    layer = _plain(Layer.of(patch.root))
    is_tiny = _tiles(layer) and layer.outputs < 4 and len(layer.kernel) == 2 and len(set(layer.kernel)) == 1
    patch.choose(
        default=None if is_tiny or patch.context.options.precision == "int8" else KEEP
    )  # only a Conv has an 8-bit kernel
    if len(layer.kernel) == 1:
        in_one_row = replace(layer.along_rows(), x=patch.op("Unsqueeze", layer.x, axes=[2]))
        return patch.op("Squeeze", _lowered(patch, in_one_row), axes=[2])
    if is_tiny:
        return patch.op("DepthToSpace", _phase_conv(layer).build(patch), blocksize=layer.kernel[0])
    return _lowered(patch, layer)


def _plain(found: Layer | None) -> Layer:
    layer = require(found)
    require(layer.op_type == "ConvTranspose" and layer.groups == 1 and layer.x.dtype == DataType.FLOAT)
    require(len(layer.kernel) <= 2 and set(layer.dilations) == {1} and layer.pads is not None)
    require(all(crop >= 0 for crop in _crops(layer)), "the output is longer than the kernel reaches")
    return layer


def _tiles(layer: Layer) -> bool:
    return list(layer.kernel) == layer.strides and not any(_crops(layer))


def _taps(layer: Layer) -> list[int]:
    return [-(-size // stride) for size, stride in zip(layer.kernel, layer.strides, strict=True)]


def _crops(layer: Layer) -> list[int]:
    """How much of the shuffled phases to cut from each start, and then from each end."""
    pads, count = require(layer.pads), len(layer.kernel)
    spare = np.multiply(_taps(layer), layer.strides) - layer.kernel - layer.geometry.get("output_padding", 0)
    return [*pads[:count], *(spare + pads[count:]).tolist()]


def _phase_conv(layer: Layer) -> Layer:
    """The Conv whose channel (p, q, c) is channel c at row p and column q of each stride."""
    (tall, wide), (rows, columns) = _taps(layer), layer.strides
    full = np.zeros((layer.outputs, layer.inputs, tall * rows, wide * columns), layer.weights.dtype)
    full[..., : layer.kernel[0], : layer.kernel[1]] = layer.weights
    by_phase = full.reshape(*full.shape[:2], tall, rows, wide, columns).transpose(3, 5, 0, 1, 2, 4)
    weights = by_phase[..., ::-1, ::-1].reshape(-1, layer.inputs, tall, wide)
    return Layer(
        "Conv",
        layer.x,
        weights,
        np.tile(layer.bias_or_zeros, rows * columns),
        1,
        {"pads": [tall - 1, wide - 1] * 2},
    )


def _lowered(patch: Patch, layer: Layer) -> Value:
    conv, strides = _phase_conv(layer), layer.strides * 2
    unpadded = np.minimum(require(conv.pads), np.floor_divide(_crops(layer), strides))  # not computed at all
    conv = replace(conv, geometry={"pads": (require(conv.pads) - unpadded).tolist()})
    image = interleaved_pixels(patch, conv.build(patch), layer.strides)
    if any(crops := (_crops(layer) - unpadded * strides).tolist()):
        ends = [-crop or np.iinfo(np.int32).max for crop in crops[2:]]
        image = patch.op("Slice", image, starts=crops[:2], ends=ends, axes=[1, 2])
    return patch.op("Transpose", image, perm=[0, 3, 1, 2])


PASS = rule_pass(
    "conv-transpose",
    "layout",
    "Write a ConvTranspose as a Conv and a shuffle of its channels, where that measures faster.",
    [shuffle_once, conv_then_shuffle],
)
