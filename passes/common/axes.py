"""Dataflow along one axis: which operators treat its positions one by one, and which mix them."""

import math
from collections.abc import Callable, Iterator, Sequence

from fuser import (
    BROADCASTING,
    Dims,
    Names,
    Node,
    Patch,
    Refusal,
    Value,
    argument,
    attributes,
    broadcast_shapes,
    dims,
    is_op,
    name_of,
    operand,
    operands,
    rank,
    require,
    size_of,
    sole_user,
    symbolic_values,
)

from . import elementwise

type Carriers = dict[int, int]
"""By the index of an input, the axis of it that an axis of the output runs along."""

_UNARY = (
    *elementwise.UNARY,
    *("Cast", "Cos", "Exp", "Identity", "IsInf", "IsNaN", "Log", "Not", "Reciprocal", "Sin", "Sqrt"),
)
_REDUCTIONS = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare")
_STEPS_TO_RESIDUAL = 4


def carriers(node: Node, axis: int) -> Carriers:
    """The inputs that carry an axis of the outputs; none if the node mixes its positions, or is unknown.

    Position i of the outputs depends only on position i of these, and on all of the other inputs.
    A carrier of dynamic length may turn out to have one position, which is then broadcast.
    """
    trace = None if node.domain else _TRACERS.get(node.op_type)
    if trace is None or (len(node.outputs) > 1 and node.op_type != "Split"):
        return {}
    try:
        return trace(node, axis)
    except Refusal:
        return {}


def rebuilt(patch: Patch, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """The node's outputs for other inputs, whose carried axes may have other lengths.

    The copy is meant to replace the node, and is named after it, for reports and --block-nodes.
    """
    if is_op(node, "Reshape"):
        outputs: Sequence[Value] = [patch.op("Reshape", inputs[0], _relative_target(node))]
    else:
        outputs = patch.multi_op(node.op_type, *inputs, outputs=len(node.outputs), **attributes(node))
    for old, new in zip(node.outputs, outputs, strict=True):
        new.name = Names.of(patch.model).fresh(name_of(old))
    require(outputs[0].producer()).name = node.name or outputs[0].name
    return outputs


def spans(wide: int | str, narrow: int | str) -> bool:
    """Whether a size is another one, or the result of broadcasting it."""
    return broadcast_shapes((wide,), (narrow,)) == (wide,)


def _input_rank(node: Node) -> int:
    return require(rank(operand(node)) or None)


def _axes(node: Node, name: str, count: int) -> list[int]:
    """A setting that names one axis or several, counted from the front."""
    named = require(argument(node, name))
    return [axis % count for axis in ([named] if isinstance(named, int) else require(named or None))]


def _broadcasting(node: Node, axis: int) -> Carriers:
    require("axis" not in node.attributes)  # before opset 7 it was not numpy's
    output = node.outputs[0]
    from_end = axis - require(rank(output))
    return {
        index: own
        for index, value in enumerate(operands(node))
        if (own := require(rank(value)) + from_end) >= 0
        if size_of(value, own) != 1 or size_of(output, axis) == 1
    }


def _matmul(node: Node, axis: int) -> Carriers:
    left, right = (require(rank(value)) for value in operands(node))
    require(min(left, right) >= 2)
    from_end = axis - max(left, right)
    return (
        {0: left - 2} if from_end == -2 else {1: right - 1} if from_end == -1 else _broadcasting(node, axis)
    )


def _normalization(node: Node, axis: int) -> Carriers:
    count = _input_rank(node)
    require(axis < _axes(node, "axis", count)[0])
    require(all(require(rank(value)) < count - axis for value in operands(node)[1:]))
    return {0: axis}


def _softmax(node: Node, axis: int) -> Carriers:
    require(axis < _axes(node, "axis", _input_rank(node))[0])  # before opset 13 it mixes all later axes too
    return {0: axis}


def _reduction(node: Node, axis: int) -> Carriers:
    if argument(node, "keepdims"):
        return _beside("axes")(node, axis)
    return _squeeze(node, axis)


def _squeeze(node: Node, axis: int) -> Carriers:
    count = _input_rank(node)
    return {0: [each for each in range(count) if each not in _axes(node, "axes", count)][axis]}


def _unsqueeze(node: Node, axis: int) -> Carriers:
    added = _axes(node, "axes", require(rank(node.outputs[0])))
    require(axis not in added)
    return {0: axis - sum(each < axis for each in added)}


def _transpose(node: Node, axis: int) -> Carriers:
    return {0: argument(node, "perm", range(_input_rank(node))[::-1])[axis]}


def _beside(setting: str) -> Callable[[Node, int], Carriers]:
    """For an operator that keeps the rank, and works along the axes in a setting."""

    def trace(node: Node, axis: int) -> Carriers:
        require(axis not in _axes(node, setting, _input_rank(node)))
        return dict.fromkeys(range(len(node.inputs) if is_op(node, "Concat") else 1), axis)

    return trace


def _reshape(node: Node, axis: int) -> Carriers:
    require(_relative_target(node)[axis] == 0)
    return {0: axis}


def _relative_target(reshape: Node) -> list[int]:
    """The target as zeros for the leading axes that stay, and then static sizes."""
    output = reshape.outputs[0]
    before, after = require(dims(operand(reshape))), require(dims(output))
    asked = symbolic_values(operand(reshape, 1))
    target = list(after) if asked is None else asked.tolist()
    if len(after) > 1 and target[-1] == -1 and (user := sole_user(output)) and is_op(user, "MatMul"):
        after = (*after[:-1], (operand(user) is output and size_of(operand(user, 1), -2)) or after[-1])
    for kept in range(min(len(before), len(after)), 0, -1):
        old, new = ([size for size in each[kept:] if isinstance(size, int)] for each in (before, after))
        is_static = (len(old), len(new)) == (len(before) - kept, len(after) - kept)
        if is_static and math.prod(old) == math.prod(new) > 0 and _stay(before[:kept], target, output):
            return [0] * kept + new
    raise Refusal


def _stay(sizes: Dims, target: Sequence[int | str | None], output: Value) -> bool:
    """Whether a Reshape that keeps the product of some leading sizes keeps each of them.

    Exporters often ask for a size as it was before a mask was broadcast against it. That can only be less,
    so with the same product it is the same, unless a -1 makes up for it.
    """
    after = require(dims(output))
    rest = [axis for axis, size in enumerate(sizes) if size != after[axis] and target[axis] != size]
    narrowed = [axis for axis in rest if isinstance(n := target[axis], str) and spans(sizes[axis], n)]
    open_axes = [axis for axis in rest if target[axis] == -1]
    if len(narrowed) + len(open_axes) < len(rest):
        return False
    if not (narrowed and open_axes):
        return True
    return len(narrowed) == 1 and _cannot_fold(output, narrowed[0], open_axes[0])


def _cannot_fold(output: Value, narrowed: int, axis: int) -> bool:
    """Whether the model fails where a Reshape folds the excess of a narrowed axis into an open one.

    A residual does not fit the longer axis, unless it has one position and is broadcast. So it takes two
    layers that fold alike: the first leaves the second a residual of several positions.
    """
    reshaped = (node.outputs[0] for node in output.graph or () if is_op(node, "Reshape"))
    others = (y for y in reshaped if y is not output and rank(y) == rank(output))
    return any(
        spans(residual, require(dims(first))[axis])
        for other in others
        if _keeps_the_rest(other, narrowed, axis)
        for first, second in ((output, other), (other, output))
        if _fold_together(first, second, narrowed)
        for residual in _residuals(second, axis)
    )


def _sizes_around(reshaped: Value) -> tuple[Dims, Dims]:
    return dims(operand(require(reshaped.producer()))) or (), dims(reshaped) or ()


def _fold_together(first: Value, second: Value, axis: int) -> bool:
    """Whether the second Reshape narrows an axis exactly when the first does, by asking for its result."""
    targets = [symbolic_values(operand(require(y.producer()), 1)) for y in (first, second)]
    early, late = (None if each is None else each.tolist()[axis] for each in targets)
    if not (isinstance(early, str) and isinstance(late, str)):
        return False
    (wide, result), (later_wide, _) = ([each[axis] for each in _sizes_around(y)] for y in (first, second))
    same_excess = broadcast_shapes((wide,), (late,)) == broadcast_shapes((later_wide,), (early,))
    return same_excess and spans(late, result) and spans(broadcast_shapes((result,), (early,))[0], late)


def _keeps_the_rest(reshaped: Value, narrowed: int, axis: int) -> bool:
    """Whether only the open axis can take up the excess."""
    before, after = _sizes_around(reshaped)
    kept = max(narrowed, axis) + 1
    if len(before) < kept or not all(isinstance(size, int) for size in (*before[kept:], *after[kept:])):
        return False
    same = all(before[each] == after[each] for each in range(kept) if each not in (narrowed, axis))
    return same and math.prod(map(int, before[kept:])) == math.prod(map(int, after[kept:]))


def _residuals(reshaped: Value, axis: int) -> Iterator[int | str]:
    """The lengths of what a Reshape's result is soon added to, if they are at most that of its input."""
    value, size = reshaped, _sizes_around(reshaped)[0][axis]
    for _ in range(_STEPS_TO_RESIDUAL):
        if (user := sole_user(value)) is None or not is_op(user, "MatMul", *BROADCASTING):
            break
        found = carriers(user, axis)
        if rank(user.outputs[0]) != rank(value) or found.get(user.inputs.index(value)) != axis:
            break
        others = (require(dims(operand(user, index)))[own] for index, own in found.items())
        yield from (other for other in others if other != 1 and spans(size, other))
        value = user.outputs[0]


_TRACERS: dict[str, Callable[[Node, int], Carriers]] = {
    **dict.fromkeys(_UNARY, lambda _, axis: {0: axis}),
    **dict.fromkeys((*BROADCASTING, "PRelu"), _broadcasting),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalization),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("Concat", "Split"), _beside("axis")),
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Slice": _beside("axes"),
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
