"""Shapes that the model computes at run time although they are known, or can be said with constants."""

from fuser import (
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    argument,
    dims,
    is_constant,
    is_op,
    is_used,
    known_numbers,
    rank,
    require,
    rule,
    rule_pass,
    symbolic_values,
)

from ..common.reshaping import constant_target


def _is_known(value: Value) -> bool:
    return known_numbers(value) is not None


def _ends_known_arithmetic(node: Node) -> bool:
    """Whether the node ends a chain of known values. Only it needs a constant: the others die with it."""
    if len(node.outputs) != 1 or not _is_known(output := node.outputs[0]) or not is_used(output):
        return False
    if is_op(node, "Identity") and is_constant(node.inputs[0]):
        return False
    return output.is_graph_output() or not all(
        user.outputs and _is_known(user.outputs[0]) for user in output.consumers()
    )


@rule(None, where=_ends_known_arithmetic)
def write_known_numbers(patch: Patch) -> Value:
    return patch.constant(known_numbers(patch.root.outputs[0]))


@rule(Op("Reshape", "x", "target", name="reshape"))
def constant_reshape_target(patch: Patch, x: Value, target: Value, reshape: Node) -> Value:
    """reshape(x, [shape(x)[0], shape(x)[1], 12, 32]) = reshape(x, [0, 0, 12, 32])"""
    require(not is_constant(target))
    wanted = require(symbolic_values(target)).tolist()
    after = require(dims(reshape.outputs[0]))
    return patch.op("Reshape", x, constant_target(dims(x), after, wanted.index(-1) if -1 in wanted else None))


@rule(Op("Expand", "x", "target", name="expand"))
def constant_expand_target(patch: Patch, x: Value, target: Value, expand: Node) -> Value:
    """Make Expand's target a constant, with 1 for each axis that does not grow."""
    require(not is_constant(target))
    before, after = require(dims(x)), require(dims(expand.outputs[0]))
    before = (1,) * (len(after) - len(before)) + before
    sizes = [1 if old == new else new for old, new in zip(before, after, strict=True)]
    return patch.op("Expand", x, [require(size if isinstance(size, int) else None) for size in sizes])


@rule(Op("Unsqueeze", Op("Gather", Op("Shape", "x", name="shape"), Const("axis"))))
def ask_for_one_size(patch: Patch, x: Value, shape: Node, axis: Array) -> Value:
    """unsqueeze(shape(x)[i]) = shape(x, start=i, end=i + 1)"""
    require(patch.opset >= 15 and not shape.attributes and dims(patch.root.outputs[0]) == (1,))
    count = require(rank(x))
    require(-count <= axis.item() < count)
    return patch.op("Shape", x, start=axis.item() % count, end=axis.item() % count + 1)


@rule(Op("Squeeze", "x", name="squeeze"))
def sort_squeezed_axes(patch: Patch, x: Value, squeeze: Node) -> Value:
    """Before opset 11, ONNX's inference misreads unsorted axes as soon as it can tell the shape of x."""
    require(patch.opset < 11)
    return patch.op("Squeeze", x, axes=sorted(require(argument(squeeze, "axes"))))


PASS = rule_pass(
    "shape-arithmetic",
    "simplify",
    "Replace computed shapes by constants that hold at every input size.",
    [
        write_known_numbers,
        constant_reshape_target,
        constant_expand_target,
        ask_for_one_size,
        sort_squeezed_axes,
    ],
)
