"""Gemm and MatMul on bytes, with the range of the input found at run time.

Between two such layers comes: int32 sum, dequantize, bias, activation, shift and smoothing scale for each
channel, quantize. onnxruntime runs the first three, and the last, inside the product's own kernel. The shift
and the scale go into the constants before them where that is exact, so that only the activation is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuser import (
    Array,
    DataType,
    Patch,
    Value,
    argument,
    constant,
    is_op,
    operand,
    operands,
    optional_operand,
    rank,
    sole_user,
)

from ...common.layers import Layer
from .calibration import Extent
from .gptq import Rounded
from .parameters import evened

_WORTH_A_KERNEL = 2.0
"""How many times a step must divide the rounding noise."""


@dataclass(frozen=True)
class Smoothing:
    """The layers read `(x - shift) / scale`, in which no channel dwarfs the others."""

    scale: Array
    shift: Array

    @staticmethod
    def none(count: int) -> "Smoothing":
        return Smoothing(np.ones(count), np.zeros(count))

    @staticmethod
    def suiting(extent: Extent, readers: Sequence[Layer]) -> "Smoothing":
        low, high = extent.bounds()
        gains = sum(np.square(layer.weights).sum(0, dtype=np.float64) for layer in readers)

        def noise(way: Smoothing) -> float:
            span = ((high - way.shift) / way.scale).max() - ((low - way.shift) / way.scale).min()
            return float(span**2 * np.sum(gains * way.scale**2))

        best = Smoothing.none(len(low))
        scaled = Smoothing(evened(np.maximum(-low, high)), best.shift)
        for way in (scaled, Smoothing(evened(high - low), (low + high) / 2)):
            if noise(way) * _WORTH_A_KERNEL < noise(best):
                best = way
        return best

    def apply(self, patch: Patch, x: Value, is_last_use: bool) -> Value:
        """`is_last_use` says that nothing will need x itself."""
        factor, offset = 1 / self.scale, -self.shift / self.scale
        if (factor == 1).all() and not offset.any():
            return x
        if is_last_use and (folded := _folded(patch, x, factor, offset)):
            return folded
        scaled = (is_last_use and _folded(patch, x, factor, 0 * offset)) or patch.op("Mul", x, factor)
        return patch.op("Add", scaled, offset) if offset.any() else scaled


def quantize_now(patch: Patch, x: Value) -> Sequence[Value]:
    """The bytes, their scale and their zero point."""
    return patch.multi_op("DynamicQuantizeLinear", x, outputs=3)


def integer_product(patch: Patch, quantized: Sequence[Value], layer: Rounded) -> Value:
    """In the spelling that onnxruntime fuses into one kernel."""
    op, (x, step, zero) = patch.op, quantized
    sums = op("MatMulInteger", x, layer.weights.T, zero, np.zeros(len(layer.scale), np.int8))
    product = op("Mul", op("Cast", sums, to=DataType.FLOAT.value), op("Mul", step, layer.scale))
    return op("Add", product, layer.bias) if layer.bias.any() else product


def _folded(patch: Patch, x: Value, factor: Array, offset: Array) -> Value | None:
    """factor * x + offset along the last axis, by changing only constants of the nodes that compute x."""
    if (numbers := constant(x)) is not None:
        return patch.constant(numbers * factor + offset, x.dtype) if numbers.size <= factor.size else None
    node, no_offset = x.producer(), 0 * offset
    if node is None:
        return None

    def private(value: Value, added: Array) -> Value | None:
        is_private = constant(value) is not None or (sole_user(value) and len(value.uses()) == 1)
        return _folded(patch, value, factor, added) if is_private else None

    if (layer := Layer.ending_at(x)) and not layer.kernel and len(operand(layer.nodes[0], 1).uses()) == 1:
        return layer.fold_output_affine(factor, offset).build(patch)
    if is_op(node, "LayerNormalization") and argument(node, "axis") in (-1, (rank(x) or 0) - 1):
        gamma = private(operand(node, 1), no_offset) if constant(operand(node, 1)) is not None else None
        bias = optional_operand(node, 2) or patch.constant(no_offset, x.dtype)
        beta = private(bias, offset) if constant(bias) is not None else None
        return (gamma and beta and x.index() == 0 and patch.like(node, operand(node), gamma, beta)) or None
    if is_op(node, "Add"):
        term, bias = sorted(operands(node), key=lambda value: constant(value) is not None)
        beta = private(bias, offset) if constant(bias) is not None else None
        scaled = beta and private(term, no_offset)
        return scaled and patch.op("Add", scaled, beta)
    if offset.any():
        return None
    if is_op(node, "Relu", "LeakyRelu"):
        scaled = private(operand(node), offset)
        return scaled and patch.like(node, scaled)
    if is_op(node, "Mul"):  # the linear half of a GLU, or the scale of a norm or of a quantized layer
        for other, half in (operands(node), operands(node)[::-1]):
            is_scalar = (numbers := constant(half)) is not None and numbers.size < factor.size
            if not is_scalar and (scaled := private(half, offset)):
                return patch.op("Mul", other, scaled)
    return None
