"""The swap of halves in a rotary embedding as one MatMul, which costs less than four nodes on few tokens.

It comes after the precision stage, which would take the matrix for a layer's weights.
"""

from fuser import (
    KEEP,
    DataType,
    Node,
    Patch,
    Value,
    require,
    rule,
    rule_pass,
)

from ..common.rotary import TURNED, turn_matrix


@rule(TURNED)
def rotate_by_matmul(patch: Patch, x: Value, upper: Node, lower: Node, turn: Node) -> Value:
    """concat(-x[..., n:], x[..., :n]) = x @ [[0, I], [-I, 0]]"""
    matrix = turn_matrix(x, upper, lower, turn)
    require(x.dtype == DataType.FLOAT and matrix.shape[0] == matrix.shape[1])
    patch.choose("matmul", default=KEEP)
    return patch.op("MatMul", x, matrix)


PASS = rule_pass(
    "rotate-half",
    "target",
    "Swap the halves of a rotary embedding by one MatMul, where that is faster.",
    [rotate_by_matmul],
    targets=("onnx", "cpu", "web"),
)
