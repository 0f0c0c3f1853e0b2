"""A Conv of pixels that were stacked as channels, as in YOLO's Focus layer, is one strided Conv."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fuser import (
    Node,
    Op,
    Patch,
    Value,
    argument,
    operand,
    operands,
    producer,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.layers import Layer
from ..common.nchwc import channels_of
from ..common.slices import cuts_of

_TO_THE_END = 2**31 - 1


class _Phase(NamedTuple):
    """image[:, :, row::rows, column::columns]"""

    image: Value
    start: tuple[int, ...]
    period: tuple[int, ...]


@rule(Op("Conv", Op("SpaceToDepth", "x", name="stacking")))
def space_to_depth_into_conv(patch: Patch, x: Value, stacking: Node) -> Value:
    require(argument(stacking, "mode", "DCR") == "DCR")
    period = (argument(stacking, "blocksize"),) * 2
    return _strided(patch, [_Phase(x, start, period) for start in np.ndindex(period)], slack=[0, 0])


@rule(Op("Conv", Op("Concat", name="concat", axis=(1, -3))))
def slices_into_conv(patch: Patch, concat: Node) -> Value:
    """Unless the period divides the image's size, the phases differ in size and the Concat fails.

    onnxruntime does not check empty parts, though. An image smaller than the period then leaves channels
    unwritten, so it has no answer to keep. An empty batch takes the first phase's size, which is rounded up.
    """
    phases = [_phase(patch, part) for part in operands(concat)]
    require(len({(each.image, each.period) for each in phases}) == 1)
    image, start, period = phases[0]
    require(start == (0, 0) and len(phases) == math.prod(period))
    require(sorted(each.start for each in phases) == [*np.ndindex(period)])
    slack = [-(size_of(image, 2 + axis) or 1) % step for axis, step in enumerate(period)]
    return _strided(patch, phases, slack)


def _phase(patch: Patch, value: Value) -> _Phase:
    starts: dict[int, int] = {}
    steps: dict[int, int] = {}
    while len(starts) < 2:
        node = require(producer(value, "Slice"))
        patch.take(node)
        value = operand(node)
        for axis, (start, end, step) in cuts_of(node).items():
            require(axis in (2, 3) and axis not in starts and end >= (size_of(value, axis) or _TO_THE_END))
            starts[axis], steps[axis] = start, step
    require(min(steps.values()) > 0)
    return _Phase(value, (starts[2], starts[3]), (steps[2], steps[3]))


def _strided(patch: Patch, phases: list[_Phase], slack: list[int]) -> Value:
    """The root on the image itself, with `slack` more padding at the end of each axis."""
    layer, (image, _, period) = require(Layer.of(patch.root)), phases[0]
    require(channels_of(image) and layer.groups == 1 and layer.dilations == [1, 1])
    require(patch.context.options.precision == "fp32")  # int8 is slow on few channels
    geometry = {
        "strides": np.multiply(layer.strides, period).tolist(),
        "pads": (np.multiply(require(layer.pads), period * 2) + np.r_[0, 0, slack]).tolist(),
    }
    patch.choose()
    parts = np.split(layer.weights, len(phases), axis=1)
    weights = np.zeros((*parts[0].shape[:2], *np.multiply(layer.kernel, period)), layer.weights.dtype)
    for (_, (row, column), _), part in zip(phases, parts, strict=True):
        weights[..., row :: period[0], column :: period[1]] = part
    return replace(layer, weights=weights, geometry=geometry).build(patch, image)


PASS = rule_pass(
    "space-to-depth",
    "layout",
    "Merge a SpaceToDepth, or the Slices that spell one, into the Conv after it.",
    [space_to_depth_into_conv, slices_into_conv],
)
