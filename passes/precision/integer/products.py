"""The integer forms of a dense layer: how each stores its weights, what it computes, and how noisy it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from fuser import (
    MICROSOFT,
    Array,
    DataType,
    Patch,
    Target,
    Value,
    is_op,
    offload,
    rank,
    require,
    size_of,
    sole_user,
)

from .gptq import Levels

ROTATION = 32
"""The channels that one Hadamard matrix mixes."""
_BYTE_OFFSET = 128
_INT8_ACTIVATIONS = 4  # as MatMulNBits' `accuracy_level`


@dataclass(frozen=True)
class Product:
    """A way to multiply by integer weights. The input is quantized to 8 bits as the model runs."""

    name: str
    by_row: bool = False
    """Each row of the input gets its own scale, and not the whole tensor one."""
    rotated: bool = False
    """The input is multiplied by Hadamard matrices, which spread outliers (QuaRot, arXiv 2404.00456)."""
    block: int = 0
    """If set, so many inputs share a scale, in the weights and in each row."""
    bits: int = 8

    def levels(self, weights: Array, limit: int) -> Levels:
        blocks = weights.shape[-1] // self.block if self.block else 1
        if self.bits < 8:
            return Levels.asymmetric(weights, 2**self.bits, blocks)
        return Levels.symmetric(weights, 127 if self.block else limit, blocks)

    def saved_bytes(self, count: int) -> int:
        return round(count * (4 - self.bits / 8 - (4 / self.block if self.block else 0)))

    def rotate(self, rows: Array) -> Array:
        """Rows of inputs or weights after this form's Hadamard rotation, if any. It is its own inverse."""
        return (
            np.asarray(rows.reshape(-1, ROTATION) @ _hadamard()).reshape(rows.shape) if self.rotated else rows
        )

    def noise(self, weights: Array, limit: int, rows: Array, span: float) -> Array:
        """The mean squared error in an output, for each of some rows of a tensor with this `span`."""
        weights, rows = self.rotate(weights), self.rotate(rows)
        span = float(np.ptp(rows)) if self.rotated else span
        scale = self.levels(weights[None], limit).scale[0]
        blocks = rows.reshape(len(rows), scale.shape[1], -1)
        spans = 2 * np.abs(blocks).max(-1) if self.block or self.by_row else np.full((len(rows), 1), span)
        gains = np.square(weights).mean(0).reshape(scale.shape[1], -1).sum(1)
        # GPTQ removes about half of the weights' share.
        from_weights = np.square(blocks).sum(-1) @ np.square(scale).mean(0) / 2
        return np.asarray(((spans / 255) ** 2 @ gains + from_weights) / 12)


@dataclass(frozen=True)
class StoredWeights:
    """A dense layer's quantized weights, with their scales and zero points."""

    integers: ir.TensorProtocol
    """As the operator takes them, unless `by_output`."""
    scale: Array
    """[outputs, blocks]"""
    zeros: Array | None
    bias: Array
    """To add to the layer's own."""
    by_output: bool
    """They are [outputs, blocks, block], or [outputs, inputs] in 4 bits, and a MatMul must transpose them."""


def store(
    integers: Array, levels: Levels, bias: Array, product: Product, fused: bool, by_output: bool
) -> StoredWeights:
    """Lay out [outputs, inputs] integers for the form's operator. `fused` says that it is MatMulNBits."""
    scale = levels.scale[0]
    zeros = -np.asarray(levels.low)[0].astype(np.uint8) if product.bits < 8 else None
    blocks = integers.reshape(*scale.shape, -1)
    if zeros is not None:
        blocks = (blocks + zeros[..., None]).astype(np.uint8)
        rows = blocks.reshape(integers.shape)
        tensor = ir.Tensor(_packed(blocks)) if fused else _nibbles(rows if by_output else rows.T)
    elif fused:
        tensor = ir.Tensor((blocks + _BYTE_OFFSET).astype(np.uint8, order="C"))
    else:
        tensor = ir.Tensor((blocks if by_output else integers.T).astype(np.int8, order="C"))
    return StoredWeights(offload(tensor), scale, zeros, bias, by_output)


@dataclass(frozen=True)
class QuantizedInput:
    """A layer's input as its form reads it, which parallel layers share."""

    values: Sequence[Value]
    """The floats; or the bytes, their scale and their zero point."""
    row_scale: Value | None = None


def prepare_input(patch: Patch, x: Value, product: Product) -> QuantizedInput:
    if product.block:
        return QuantizedInput([x])
    op, peaks = patch.op, None
    x = _rotated(patch, x) if product.rotated else x
    if product.by_row:
        last = (rank(x) or 0) - 1  # on an empty tensor, onnxruntime 1.30 ignores a negative axis
        peaks = op("Max", op("ReduceMax", op("Abs", x), axes=[last]), 1e-30)
        x = op("Div", x, peaks)
    return QuantizedInput(patch.multi_op("DynamicQuantizeLinear", x, outputs=3), peaks)


def multiply(patch: Patch, x: QuantizedInput, weights: StoredWeights, bias: Array, product: Product) -> Value:
    """Write the quantized x @ W + bias, in the spelling that onnxruntime fuses into one kernel."""
    op, bias = patch.op, (bias + weights.bias).astype(np.float32)
    if product.block and has_matmul_nbits(patch.target):
        outputs, blocks = weights.scale.shape
        zeros = None if weights.zeros is None else _packed(weights.zeros)
        inputs = patch.tensor(weights.integers), weights.scale, zeros, None, bias if bias.any() else None
        sizes = {"K": blocks * product.block, "N": outputs, "bits": product.bits, "block_size": product.block}
        return op(
            "MatMulNBits", *x.values, *inputs, domain=MICROSOFT, accuracy_level=_INT8_ACTIVATIONS, **sizes
        )
    matrix = patch.tensor(weights.integers)
    if weights.by_output:  # onnxruntime folds this as it loads the model
        matrix = op("Transpose", op("Flatten", matrix) if rank(matrix) == 3 else matrix, perm=[1, 0])
    if product.block:
        zero = None if weights.zeros is None else patch.tensor(_nibbles(weights.zeros.T))
        result = op(
            "MatMul",
            *x.values,
            op("DequantizeLinear", matrix, weights.scale.T, zero, axis=0, block_size=product.block),
        )
        if is_op(sole_user(patch.root.outputs[0]), "Relu", "Clip"):  # right before these, it is not fused
            return op("Add", result, bias)
    else:
        stored, step, zero = x.values
        sums = op("MatMulInteger", stored, matrix, zero, np.zeros(len(weights.scale), np.int8))
        result = op("Mul", op("Cast", sums, to=DataType.FLOAT.value), op("Mul", step, weights.scale.ravel()))
        result = op("Mul", result, x.row_scale) if x.row_scale else result
    return op("Add", result, bias) if bias.any() else result


def look_up(patch: Patch, indices: Value, table: StoredWeights, product: Product) -> Value:
    """Rows of 8-bit weights, as floats."""
    op, (_, blocks, block) = patch.op, table.integers.shape.numpy()
    rows = op("Cast", op("Gather", patch.tensor(table.integers), indices), to=DataType.FLOAT.value)
    rows = op("Sub", rows, float(_BYTE_OFFSET)) if table.integers.dtype == DataType.UINT8 else rows
    rows = op("Mul", rows, op("Unsqueeze", op("Gather", patch.constant(table.scale), indices), axes=[-1]))
    rows = op("Reshape", rows, [0] * (rank(indices) or 0) + [blocks * block])
    return _rotated(patch, rows) if product.rotated else rows


def has_matmul_nbits(target: Target) -> bool:
    return target.supports("MatMulNBits", DataType.FLOAT, 1, MICROSOFT)


def _rotated(patch: Patch, x: Value) -> Value:
    leading, width = [0] * (require(rank(x)) - 1), require(size_of(x, -1))
    blocks = patch.op("Reshape", x, [*leading, width // ROTATION, ROTATION])
    return patch.op("Reshape", patch.op("MatMul", blocks, _hadamard()), [*leading, width])


@cache
def _hadamard() -> Array:
    """Symmetric and orthogonal."""
    shared_bits = np.bitwise_count(np.arange(ROTATION)[:, None] & np.arange(ROTATION))
    return np.asarray((-1.0) ** shared_bits / np.sqrt(ROTATION), np.float32)


def _packed(nibbles: Array) -> Array:
    """Two to a byte along the last axis, the first in the low half."""
    even = np.pad(nibbles, [(0, 0)] * (nibbles.ndim - 1) + [(0, nibbles.shape[-1] % 2)])
    return np.asarray(even[..., ::2] | even[..., 1::2] << 4, order="C")


def _nibbles(numbers: Array) -> ir.TensorProtocol:
    return ir.PackedTensor(_packed(numbers.ravel()), DataType.UINT4, shape=ir.Shape(numbers.shape))
