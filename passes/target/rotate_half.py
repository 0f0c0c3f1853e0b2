"""The swap of halves in a rotary embedding as one MatMul, which costs less than four nodes on few tokens.

It comes after the precision stage, which would take the matrix for a layer's weights.
"""

import numpy as np

from fuser import (
    KEEP,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    argument,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
    slice_of,
)

_WIDEST = 256  # of a head; the work grows with its square


@rule(Op("Concat", Op("Neg", Op("Slice", "x", name="upper")), Op("Slice", "x", name="lower"), name="concat"))
def rotate_by_matmul(patch: Patch, x: Value, upper: Node, lower: Node, concat: Node) -> Value:
    """concat(-x[..., n:], x[..., :n]) = x @ [[0, I], [-I, 0]]"""
    width, last = require(size_of(x, -1)), require(rank(x)) - 1
    require(x.dtype == DataType.FLOAT and len(concat.inputs) == 2 and argument(concat, "axis") in (-1, last))
    require(width <= _WIDEST)
    identity = np.eye(width)
    matrix = np.hstack(
        [-identity[:, _columns(upper, width, last)], identity[:, _columns(lower, width, last)]]
    )
    require(matrix.shape == identity.shape)
    patch.choose("matmul", default=KEEP)
    return patch.op("MatMul", x, matrix)


def _columns(node: Node, width: int, last: int) -> range:
    """The positions that a Slice of the last axis alone takes."""
    require(argument(node, "axes") in ([-1], [last]))
    [start], [end], [step] = (argument(node, name, [1]) for name in ("starts", "ends", "steps"))
    return slice_of(width, start, end, step)


PASS = rule_pass(
    "rotate-half",
    "target",
    "Swap the halves of a rotary embedding by one MatMul, where that is faster.",
    [rotate_by_matmul],
    targets=("onnx", "cpu"),
)
