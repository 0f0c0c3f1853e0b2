"""Reshape, Flatten, Squeeze and Unsqueeze in a row, of which only the last shape matters."""

from fuser import (
    Node,
    Op,
    Patch,
    Value,
    argument,
    at_least,
    constant,
    dims,
    is_op,
    require,
    rule,
    rule_pass,
    symbolic_values,
)

from ..common.reshaping import RESHAPES, reshaped


@rule(Op(RESHAPES, Op(RESHAPES, "x", name="first", shared=True), name="second"))
def merge_reshapes(patch: Patch, x: Value, first: Node, second: Node) -> Value:
    after = require(dims(second.outputs[0]))
    if after != dims(x):
        patch.take(first)
    target = constant(second.inputs[-1]) if is_op(second, "Reshape") else None
    open_axis = target.tolist().index(-1) if target is not None and -1 in target else None
    return reshaped(patch, x, after, open_axis)


@rule(Op("Reshape", Op(RESHAPES, "x"), "target", name="reshape"))
def skip_reshape(patch: Patch, x: Value, target: Value, reshape: Node) -> Value:
    """reshape(reshape(x), target) = reshape(x, target), if the target copies no size from its input"""
    if not argument(reshape, "allowzero"):
        sizes = require(symbolic_values(target))
        require(all(size == -1 or (size is not None and at_least(size, 1)) for size in sizes.flat))
    return patch.like(reshape, x)


PASS = rule_pass("reshape-chains", "simplify", "Merge changes of shape.", [merge_reshapes, skip_reshape])
