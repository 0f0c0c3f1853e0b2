"""The swap of halves in a rotary embedding as one MatMul, which costs less than four nodes on few tokens.

It comes after the precision stage, which would take the matrix for a layer's weights.
"""

from fuser import KEEP, DataType, Node, Patch, Value, is_op, require, rule, rule_pass, sole_user

from ..common.rotary import TURNED, turn_matrix


@rule(TURNED)
def rotate_by_matmul(patch: Patch, x: Value, upper: Node, lower: Node, turn: Node) -> Value:
    """concat(-x[..., n:], x[..., :n]) = x @ [[0, I], [-I, 0]]"""
    matrix = turn_matrix(x, upper, lower, turn)
    require(x.dtype == DataType.FLOAT and matrix.shape[0] == matrix.shape[1])
    require(_is_in_rotation(turn, x), "outside a rotary embedding, x may hold infinities")
    patch.choose("matmul", default=KEEP)
    return patch.op("MatMul", x, matrix)


def _is_in_rotation(turn: Node, x: Value) -> bool:
    """Whether the model goes on to x * cos + turn * sin."""
    scaled = sole_user(turn.outputs[0])
    total = sole_user(scaled.outputs[0]) if scaled and is_op(scaled, "Mul") else None
    terms = total.predecessors() if total and is_op(total, "Add") else ()
    return any(is_op(term, "Mul") and x in term.inputs for term in terms)


PASS = rule_pass(
    "rotate-half",
    "target",
    "Swap the halves of a rotary embedding by one MatMul, where that is faster.",
    [rotate_by_matmul],
    targets=("onnx", "cpu", "web"),
    skipped_with=["layout"],
)
