"""Transposes that merge, cancel, or move no element."""

from fuser import Node, Op, Patch, Value, argument, dims, operand, rank, require, rule, rule_pass

from ..common.reshaping import reshaped


def _permutation(transpose: Node) -> list[int]:
    return argument(transpose, "perm") or list(reversed(range(require(rank(operand(transpose))))))


@rule(Op("Transpose", Op("Transpose", "x", name="first", shared=True), name="second"))
def merge_transposes(patch: Patch, x: Value, first: Node, second: Node) -> Value:
    inner, outer = _permutation(first), _permutation(second)
    require(sorted(inner) == sorted(outer) == list(range(len(inner))))
    merged = [inner[axis] for axis in outer]
    if merged == sorted(merged):
        return x
    patch.take(first)
    return patch.op("Transpose", x, perm=merged)


@rule(Op("Transpose", "x", name="transpose"))
def transpose_as_reshape(patch: Patch, x: Value, transpose: Node) -> Value:
    """Axes of length one can go anywhere without moving an element."""
    order = _permutation(transpose)
    if order == sorted(order):
        return x
    after = require(dims(transpose.outputs[0]))
    moved = [axis for axis, size in zip(order, after, strict=True) if size != 1]
    require(moved == sorted(moved))
    return reshaped(patch, x, after)


PASS = rule_pass(
    "transpose-chains",
    "simplify",
    "Merge transposes, and drop those that move no element.",
    [merge_transposes, transpose_as_reshape],
)
