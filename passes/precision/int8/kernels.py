"""Operations on tensors of bytes, in standard operators that onnxruntime runs as one 8-bit kernel each."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuser import Array, DataType, Patch, Value, at_least, dims, rank, require, size_of
from fuser.graph.shapes.symbols import product

from ...common.layers import Layer
from .gptq import SAFE_LIMIT, Rounded, round_layer
from .parameters import LEVELS, MIDDLE, Grid
from .units import per_channel

_LARGEST_POOL = 1 << 24
_SILU_REACH = 6.5  # beyond it, a sigmoid rounds to 0 or 255
_GELU_SLOPE, _GELU_MARGIN = 1.64, 3
"""sigmoid(slope * x), cut off `margin` levels from each end and stretched, gives Gelu to within 0.01."""


@dataclass(frozen=True)
class Bytes:
    value: Value
    grid: Grid


class Kernels:
    def __init__(self, patch: Patch) -> None:
        self._patch, self._op = patch, patch.op

    def quantize(self, x: Value, grid: Grid, by_axis: bool) -> Bytes:
        """With `by_axis`, in one operator. Otherwise a Mul equalizes the channels first."""
        if grid.has_profile(1):
            return self._stored(x, grid)
        if by_axis:
            return Bytes(self._op("QuantizeLinear", x, *self._axis_operands(grid), axis=1), grid)
        return self._stored(self._op("Mul", x, _along_channels(1 / grid.profile, x)), grid)

    def dequantize(self, x: Bytes, by_axis: bool, for_gelu: bool) -> Value:
        """Never a plain DequantizeLinear: onnxruntime would quantize the next float Conv at full range."""
        if by_axis:
            return self._op("DequantizeLinear", x.value, *self._axis_operands(x.grid), axis=1)
        steps = self._read(x.value, 1.0, x.grid.zero)
        if for_gelu:  # onnxruntime would take a Mul for a part of the Gelu, and then not fuse it
            return self._op("Div", steps, _along_channels(1 / x.grid.scale, x.value))
        return self._op("Mul", steps, _along_channels(x.grid.scale, x.value))

    def apply(self, op_type: str, *inputs: Bytes, grid: Grid, **attributes: Any) -> Bytes:
        """An operator that sees one scale for each tensor."""
        floats = [self._read(x.value, x.grid.step, x.grid.zero) for x in inputs]
        return self._stored(self._op(op_type, *floats, **attributes), grid)

    def conv(self, x: Bytes, layer: Layer, rounded: Rounded, grid: Grid) -> Bytes:
        settings = {**layer.geometry, "group": layer.groups, "kernel_shape": layer.kernel}
        scale = self._floats((rounded.scale / grid.profile / x.grid.step).clip(1e-30, 1e30))
        zeros = np.zeros(layer.outputs, np.int8)
        bias = np.rint(rounded.bias / rounded.scale).astype(np.int32)
        if self._patch.target.is_cpu:
            read, written = self._operands(x.grid.step, x.grid.zero), self._operands(grid.step, grid.zero)
            inputs = (x.value, *read, rounded.weights, scale, zeros, *written, bias)
            return Bytes(self._op("QLinearConv", *inputs, **settings), grid)
        weights = self._op("DequantizeLinear", self._patch.constant(rounded.weights), scale, zeros, axis=0)
        floats = self._read(x.value, x.grid.step, x.grid.zero)
        return self._stored(self._op("Conv", floats, weights, rounded.bias / grid.profile, **settings), grid)

    def affine(self, x: Bytes, grid: Grid, scale: float = 1.0, shift: float = 0.0) -> Bytes:
        """scale * x + shift, clipped to another grid."""
        layer = per_channel(x.value, scale, shift)
        return self.conv(x, layer, round_layer(layer, x.grid.scale, SAFE_LIMIT), grid)

    def global_average(self, x: Bytes, grid: Grid) -> Bytes:
        """The kernel fails on a map of `_LARGEST_POOL` pixels, so from there on it gets an even sample."""
        op, sizes = self._op, require(dims(x.value))[2:]
        if not at_least(_LARGEST_POOL - 1, product(sizes)):
            axes, longest = list(range(2, 2 + len(sizes))), round(_LARGEST_POOL ** (1 / len(sizes))) - 1
            lengths = op("Gather", op("Shape", x.value), axes)
            is_large = op("Min", op("Div", op("ReduceProd", lengths), _LARGEST_POOL), 1)
            steps = op("Add", op("Mul", op("Div", lengths, longest), is_large), 1)
            x = Bytes(op("Slice", x.value, [0] * len(axes), lengths, axes, steps), x.grid)
        return self.apply("GlobalAveragePool", x, grid=grid)

    def with_profile(self, x: Bytes, profile: Array) -> Bytes:
        return x if x.grid.has_profile(profile) else self.affine(x, x.grid.recast(profile))

    def gate(self, activation: str, x: Bytes) -> Bytes:
        """What the activation multiplies x by."""
        flat = np.ones(require(size_of(x.value, 1)))
        unit = Grid(flat / LEVELS, 0)
        if activation == "HardSwish":
            return self.affine(x, unit, 1 / 6, 0.5)
        if activation == "SiLU":
            return self.apply("Sigmoid", self.affine(x, Grid(flat * _SILU_REACH / MIDDLE, MIDDLE)), grid=unit)
        reach = math.log(LEVELS / _GELU_MARGIN - 1)
        clipped = self.affine(x, Grid(flat * reach / MIDDLE, MIDDLE), _GELU_SLOPE)
        stretched = Grid(flat / (LEVELS - 2 * _GELU_MARGIN), _GELU_MARGIN)
        return Bytes(self.apply("Sigmoid", clipped, grid=unit).value, stretched)

    def _read(self, stored: Value, step: float, zero: int) -> Value:
        return self._op("DequantizeLinear", stored, *self._operands(step, zero))

    def _stored(self, x: Value, grid: Grid) -> Bytes:
        return Bytes(self._op("QuantizeLinear", x, *self._operands(grid.step, grid.zero)), grid)

    def _operands(self, step: float, zero: int) -> tuple[Value, Array]:
        return self._floats(step), np.array(zero, np.uint8)

    def _axis_operands(self, grid: Grid) -> tuple[Value, Array]:
        return self._floats(grid.scale), np.full(len(grid.scale), grid.zero, np.uint8)

    def _floats(self, numbers: Array | float) -> Value:
        return self._patch.constant(numbers, DataType.FLOAT)


def _along_channels(vector: Array, x: Value) -> Array:
    return vector.reshape(-1, *[1] * (require(rank(x)) - 2))
