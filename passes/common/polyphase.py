"""Images as their phases: with a period m, phase r has the rows r, r + m, r + 2m and so on.

All phases have one length, so the last of them may run past the image's end. `cropped` cuts that off.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fuser import Array, DataType, Patch, Value, dims, require, size_of

from .layers import Layer
from .nchwc import blocks, channels_of

_SPARSE_STRIDE = 1024  # leaves one line of an image, which is enough to read a length from


def depthwise_along(
    x: Value, axis: int, taps: Array | Sequence[float], pads: tuple[int, int] = (0, 0), stride: int = 1
) -> Layer:
    """The Conv that filters each channel with the same taps, along H (axis 0) or W (axis 1)."""
    taps, (before, after), channels = np.array(taps, float), pads, require(channels_of(x))
    while before and not taps[0]:
        taps, before = taps[1:], before - 1
    while after and not taps[-1]:
        taps, after = taps[:-1], after - 1
    dilation = int(np.gcd.reduce([*np.flatnonzero(taps), len(taps) - 1])) or 1

    def along(number: int, other: int) -> list[int]:
        return [other, number] if axis else [number, other]

    weights = np.tile(taps[::dilation].reshape(along(-1, 1)), (channels, 1, 1, 1))
    geometry = {
        "strides": along(stride, 1),
        "dilations": along(dilation, 1),
        "pads": along(before, 0) + along(after, 0),
    }
    return Layer("Conv", x, weights, None, channels, geometry)


def interleaved_rows(patch: Patch, phases: Sequence[Value]) -> Value:
    """The image with these phases of its rows. Side by side they already lie in its order."""
    count, rows, columns = len(phases), size_of(phases[0], 2), size_of(phases[0], 3)
    shape = (
        [0, 0, rows * count, columns]
        if rows and columns
        else patch.op("Mul", patch.op("Shape", phases[0]), [0, 0, count, 1])
    )
    return patch.op("Reshape", patch.op("Concat", *phases, axis=3), shape)


def interleaved_pixels(patch: Patch, stacked: Value, periods: Sequence[int]) -> Value:
    """The [N, H, W, C] image whose phase (p, q) of channel c is the channel (p, q, c) of `stacked`.

    With channels last whole pixels move, and the runtime folds the Transposes at both ends into reorders.
    """
    op, (rows, columns) = patch.op, periods
    channels = require(channels_of(stacked)) // (rows * columns)
    pixels = op("Transpose", stacked, perm=[0, 2, 3, 1])
    shape = op("Add", op("Mul", op("Shape", pixels), [1, rows, columns, 0]), [0, 0, 0, channels])
    if rows > 1:
        pixels = op(
            "Transpose", op("Reshape", pixels, [0, 0, 0, rows, columns * channels]), perm=[0, 1, 3, 2, 4]
        )
    return op("Reshape", pixels, shape)


def measured(patch: Patch, image: Value, axis: int, growth: int, stride: int = 1) -> int | Value:
    """The length along H (axis 0) or W (axis 1) after a Conv that adds `growth` to it at stride 1.

    It is a number, or a tensor of one. The division rounds towards zero, as onnxruntime's does.
    """
    if (size := size_of(image, 2 + axis)) is not None:
        return int((size + growth - 1) / stride) + 1
    if (channels := require(channels_of(image))) >= min(blocks(patch)):
        # A Shape of the image itself would copy all of it out of the blocked layout.
        strides = [_SPARSE_STRIDE, 1] if axis else [1, _SPARSE_STRIDE]
        line = Layer("Conv", image, np.ones((1, channels, 1, 1)), geometry={"strides": strides})
        image = line.build(patch)
    length = patch.op("Gather", patch.op("Shape", image), [2 + axis])
    if stride > 1:
        return patch.op("Add", patch.op("Div", patch.op("Add", length, [growth - 1]), [stride]), [1])
    return patch.op("Add", length, [growth]) if growth else length


def cropped(patch: Patch, x: Value, sizes: Mapping[int, int | Value]) -> Value:
    """The start of x along some axes, with the sizes that `measured` gives."""
    shape = require(dims(x))
    fixed = {axis: size for axis, size in sizes.items() if isinstance(size, int) and size != shape[axis]}
    computed = {axis: size for axis, size in sizes.items() if isinstance(size, Value)}
    if fixed:
        x = patch.op("Slice", x, starts=[0] * len(fixed), ends=[*fixed.values()], axes=[*fixed])
    if patch.opset < 10:  # its Slice takes only constants
        for axis, size in computed.items():
            x = patch.op("Gather", x, _indices_below(patch, size), axis=axis)
    elif computed:
        ends = patch.op("Concat", *computed.values(), axis=0)
        x = patch.op("Slice", x, starts=[0] * len(computed), ends=ends, axes=[*computed])
    return x


def _indices_below(patch: Patch, count: Value) -> Value:
    """0, 1, ... count - 1 in an opset without Range: where a pool of single elements finds its maxima."""
    zeros = patch.op("Expand", patch.constant([[[0]]], DataType.FLOAT), count)
    return patch.op("Reshape", patch.multi_op("MaxPool", zeros, outputs=2, kernel_shape=[1])[1], count)
