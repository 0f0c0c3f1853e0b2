"""A constant scale and shift, however it is spelled."""

from dataclasses import dataclass

import numpy as np

from fuser import (
    Array,
    Node,
    Patch,
    Value,
    argument,
    constant,
    is_op,
    is_used,
    operand,
    operands,
    producer,
    rank,
    require,
    sole_user,
    until_edited,
)

from .activations import Activation
from .layers import EXACT_TYPES
from .norms import is_part_of_norm
from .numerics import keeps_digits

OP_TYPES = "Mul|Add|Sub|Div|Neg|BatchNormalization"
_LARGEST = 1 << 16  # elements; beyond this a constant is no scale for channels
_LONGEST_CHAIN = 8
_LARGEST_SHIFT = 2.0**20  # adding and subtracting more is a way to round
_SCALE_RANGE = 1e12


@dataclass(frozen=True, eq=False)
class Affine:
    """`scale * x + shift`, with finite float64 arrays that broadcast against x."""

    x: Value
    scale: Array
    shift: Array
    nodes: tuple[Node, ...]

    @staticmethod
    @until_edited
    def of(node: Node | None) -> Affine | None:
        """The node as a scale and shift, unless onnxruntime fuses it as a part of something larger."""
        if node is None or not is_op(node, *OP_TYPES.split("|")) or node.outputs[0].dtype not in EXACT_TYPES:
            return None
        with np.errstate(all="ignore"):
            found = _batch_norm(node) if node.op_type == "BatchNormalization" else _arithmetic(node)
        if found is None:
            return None
        x, scale, shift = found[0], np.asarray(found[1], np.float64), np.asarray(found[2], np.float64)
        tame = (np.abs(scale) < _SCALE_RANGE).all() and (np.abs(shift) < _LARGEST_SHIFT).all()
        if not tame or 0 < np.abs(scale).max(initial=0) < 1 / _SCALE_RANGE:
            return None
        return None if Activation.around(node) or is_part_of_norm(node) else Affine(x, scale, shift, (node,))

    @staticmethod
    def ending_at(value: Value) -> Affine | None:
        """The run of scales and shifts that computes the value, as far back as nothing else needs them."""
        chain = Affine.of(value.producer())
        while chain and len(chain.nodes) < _LONGEST_CHAIN and sole_user(chain.x):
            first = Affine.of(producer(chain.x, *OP_TYPES.split("|")))
            if (
                first is None
                or np.broadcast(first.scale, first.shift, chain.scale, chain.shift).size > _LARGEST
            ):
                break
            if not keeps_digits(chain.scale * first.shift):
                break
            scale, shift = chain.scale * first.scale, chain.scale * first.shift + chain.shift
            chain = Affine(first.x, scale, shift, first.nodes + chain.nodes)
        return chain

    def per_channel(self, axis: int, channels: int, rank: int | None) -> tuple[Array, Array]:
        """The scale and shift as vectors along `axis`, counted from the end. Refuses if they are not."""
        vectors = []
        for array in (self.scale, self.shift):
            along = array.shape[axis] if array.ndim >= -axis else 1
            require(array.size == along and along in (1, channels), "the constant is not per channel")
            require(array.ndim <= (rank or 1), "the constant adds dimensions")
            vectors.append(np.broadcast_to(array.ravel(), channels))
        return vectors[0], vectors[1]

    def build(self, patch: Patch, x: Value) -> Value:
        if (self.scale != 1).any() or self.scale.size > 1 or self.scale.ndim > (rank(x) or 0):
            x = patch.op("Mul", x, self.scale)
        if self.shift.any() or self.shift.size > 1 or self.shift.ndim > (rank(x) or 0):
            x = patch.op("Add", x, self.shift)
        return x


def _arithmetic(node: Node) -> tuple[Value, Array | float, Array | float] | None:
    if node.op_type == "Neg":
        return operand(node), -1.0, 0.0
    left, right = operands(node)
    first, second = constant(left), constant(right)
    x, numbers = (left, second) if first is None else (right, first if second is None else None)
    if numbers is None or not 0 < numbers.size <= _LARGEST:
        return None
    match node.op_type:
        case "Mul":
            return x, numbers, 0.0
        case "Add":
            return x, 1.0, numbers
        case "Sub":
            return (x, 1.0, -numbers) if x is left else (x, -1.0, numbers)
    return (x, 1 / numbers.astype(np.float64), 0.0) if x is left else None


def _batch_norm(node: Node) -> tuple[Value, Array, Array] | None:
    x, *parameters = operands(node)
    arrays = [each.astype(np.float64) for each in map(constant, parameters) if each is not None]
    trains = argument(node, "training_mode") or any(each.name or is_used(each) for each in node.outputs[1:])
    if len(arrays) < 4 or trains or not argument(node, "spatial", 1) or (dimensions := rank(x) or 0) < 2:
        return None
    gamma, beta, mean, variance = (array.reshape(-1, *[1] * (dimensions - 2)) for array in arrays)
    scale = gamma / np.sqrt(variance + argument(node, "epsilon"))
    return x, scale, beta - mean * scale
