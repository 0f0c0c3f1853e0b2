"""A rotary position embedding as onnxruntime's RotaryEmbedding.

It is not a choice: a region would be charged for the tables of angles, which all layers share.
"""

import numpy as np

from fuser import (
    MICROSOFT,
    Node,
    Op,
    Patch,
    Value,
    argument,
    broadcast_shapes,
    constant,
    dims,
    is_op,
    operand,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.axes import carriers
from ..common.rotary import TURNED, turn_matrix


@rule(Op("Add", Op("Mul", "x", "cos"), Op("Mul", TURNED, "sin")))
def fuse_rotary(
    patch: Patch, x: Value, cos: Value, sin: Value, upper: Node, lower: Node, turn: Node
) -> Value:
    """x * cos + concat(-x[..., n:], x[..., :n]) * sin, where both halves of x turn by the same angles"""
    require(patch.supports("RotaryEmbedding", x.dtype, MICROSOFT) and rank(x) == 4)
    heads, width = require(size_of(x, 1) or None), require(size_of(x, 3))
    half = width // 2
    require(np.array_equal(turn_matrix(x, upper, lower, turn), np.kron([[0, 1], [-1, 0]], np.eye(half))))
    require(dims(cos) == dims(sin) and size_of(cos, -1) == width and require(rank(cos)) <= 4)
    require(require(rank(cos)) < 3 or size_of(cos, -3) == 1, "the heads turn by different angles")
    require(_has_equal_halves(cos) and _has_equal_halves(sin), "the halves may turn by different angles")

    # The operator broadcasts nothing, and looks the angles up: each token gets a row of its own.
    op = patch.op
    one_head = op("Add", op("Mul", op("Shape", x), [1, 0, 1, 0]), [0, 1, 0, 1])
    cos_rows, sin_rows = (op("Expand", _first_half(patch, each, half), one_head) for each in (cos, sin))
    shape = op("Shape", cos_rows)
    if broadcast_shapes(require(dims(x)), require(dims(cos))) != dims(x):
        x = op("Expand", x, op("Add", op("Mul", shape, [1, 0, 1, 0]), [0, 1, 0, 1]))
    batch, length = op("Gather", shape, 0), op("Gather", shape, 2)
    starts = op("Unsqueeze", op("Mul", op("Range", 0, batch, 1), length), axes=[1])
    positions = op("Add", starts, op("Range", 0, length, 1))
    # It wants as many rows as the sequence is long, even of an empty batch.
    spare = op("Mul", shape, [0, 0, 1, 0])
    tables = (op("Pad", op("Flatten", each, axis=3), spare) for each in (cos_rows, sin_rows))
    return op("RotaryEmbedding", x, positions, *tables, domain=MICROSOFT, num_heads=heads)


def _first_half(patch: Patch, angles: Value, half: int) -> Value:
    return patch.op("Slice", angles, starts=[0], ends=[half], axes=[require(rank(angles)) - 1])


def _has_equal_halves(value: Value) -> bool:
    """Whether the last axis holds the same numbers twice."""
    if size_of(value, -1) == 1:
        return True
    if (numbers := constant(value)) is not None:
        half = numbers.shape[-1] // 2
        return np.array_equal(numbers[..., :half], numbers[..., half:])
    node, last = value.producer(), require(rank(value)) - 1
    if node is None:
        return False
    if is_op(node, "Concat") and argument(node, "axis") in (-1, last):
        return len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
    if is_op(node, "Gather") and argument(node, "axis") == 0 and require(rank(operand(node))) > 1:
        return _has_equal_halves(operand(node))
    found = carriers(node, last)
    return bool(found) and all(
        axis + 1 == rank(operand(node, index)) and _has_equal_halves(operand(node, index))
        for index, axis in found.items()
    )


PASS = rule_pass(
    "rotary-embedding",
    "target",
    "Write a rotary position embedding as RotaryEmbedding.",
    [fuse_rotary],
    targets=("cpu", "cuda"),
)
