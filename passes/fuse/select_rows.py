"""A selection of rows moves up through the row-wise work before it, which then computes only those."""

from functools import cache

from fuser import (
    MOVEMENTS,
    Node,
    Op,
    Patch,
    Value,
    dims,
    is_op,
    is_used,
    operand,
    producer,
    rank,
    require,
    rule,
    rule_pass,
)

from ..common.axes import Carriers, carriers, rebuilt
from ..common.selections import Selection

type Region = dict[Node, Carriers]
"""Nodes in order, each with the inputs that carry the selected axis."""


@rule(Op("Gather|Slice", "y"))
def hoist_selection(patch: Patch, y: Value) -> Value:
    """f(x)[rows] = f(x[rows]), where f treats each row by itself"""
    selection = require(Selection.of(patch.root))
    region = _without_leading_moves(_read_only_by(patch.root, selection))
    require(any(is_op(node, "MatMul") for node in region))
    patch.take(*region)
    narrowed: dict[Value, Value] = {}

    @cache
    def rows(value: Value, axis: int) -> Value:
        return narrowed.get(value) or selection.take(patch, value, axis)

    for node, axes in region.items():
        inputs = [rows(x, axes[i]) if x and i in axes else x for i, x in enumerate(node.inputs)]
        narrowed.update(zip(node.outputs, rebuilt(patch, node, inputs), strict=True))
    if rank(patch.root.outputs[0]) == rank(y):
        return narrowed[y]
    return patch.op("Squeeze", narrowed[y], axes=[selection.axis])


def _read_only_by(root: Node, selection: Selection) -> Region:
    """The nodes of whose outputs nothing is needed but the selected rows."""
    found = {root: {0: selection.axis}}
    pending = [operand(root)]
    while pending:
        node = pending.pop().producer()
        if node is None or node in found or node.graph is not root.graph or _reads_cache(node):
            continue
        outputs = list(filter(is_used, node.outputs))
        wanted = {found.get(user, {}).get(index) for value in outputs for user, index in value.uses()}
        if len(wanted) > 1 or (axis := wanted.pop()) is None or any(v.is_graph_output() for v in outputs):
            continue
        axes = carriers(node, axis)
        sizes = {require(dims(operand(node, index)))[own] for index, own in axes.items()}
        if len(sizes) == 1 or (sizes and selection.commutes_with_broadcasting):
            found[node] = axes
            pending += (operand(node, index) for index in axes)
    return {node: found[node] for node in reversed(found) if node is not root}


def _reads_cache(node: Node) -> bool:
    """Whether it is a decoder's attention, which mostly runs on one row, and is fused only if left whole."""
    value = operand(node, 1) if is_op(node, "MatMul") else None
    while value is not None and not value.is_graph_output():
        mover = producer(value, *MOVEMENTS)
        value = operand(mover) if mover else None
    return value is not None


def _without_leading_moves(region: Region) -> Region:
    """Start at real work: the Transpose and the Reshape that merge heads belong to their attention."""
    kept: Region = {}
    for node, axes in region.items():
        if not is_op(node, *MOVEMENTS) or any(source in kept for source in node.predecessors()):
            kept[node] = axes
    return kept


PASS = rule_pass(
    "select-rows",
    "fuse",
    "Compute only the rows that are selected afterwards, such as the first or last token in the last layer.",
    [hoist_selection],
    late=True,
)
