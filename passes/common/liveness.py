"""Liveness of tokens: the tensors in which the rows of padded tokens can't affect an output.

Axis 0 is the batch throughout. A token of a sequence is live if some `Reader` reads it, and else padding.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fuser import Node, Value, is_op, operand, rank

from .axes import carriers
from .masks import AttentionMask, PoolingMask
from .selections import Selection

type Reader = AttentionMask | PoolingMask | Selection


class Liveness:
    """A backward analysis of sorted nodes, for the tokens that one attention takes its keys from."""

    def __init__(self, nodes: Sequence[Node], softmax: Node) -> None:
        scores = operand(softmax)
        self.token_axes = _aligned_axes(scores, (rank(scores) or 0) - 1)
        """The axes of each value that run over these tokens."""
        self.ignored: dict[Value, set[int]] = defaultdict(set)
        """Those along which nothing depends on the padded positions."""
        self.readers: dict[Value, list[Reader]] = defaultdict(list)
        """What decides, where a value is used, which of its tokens are live."""
        for value in (value for node in reversed(nodes) for value in node.outputs):
            if self.token_axes[value] and not value.is_graph_output():
                uses = (self._ignored_by(user, index) for user, index in value.uses())
                self.ignored[value] = (self.token_axes[value] - {0}).intersection(*uses)

    def _ignored_by(self, node: Node, index: int) -> set[int]:
        value = operand(node, index)
        if node.graph is not value.graph:
            return set()
        if is_op(node, "Shape"):
            return self.token_axes[value]
        unneeded = set.intersection(*(self.ignored[output] for output in node.outputs))
        ignored = {own for axis in unneeded if (own := carriers(node, axis).get(index)) is not None}
        if carriers(node, 0).get(index) != 0:
            ignored = set()
        for axis, reader in _readers(node, index):
            if reader is not None and axis in self.token_axes[value] - ignored:
                self.readers[value].append(reader)
                ignored.add(axis)
        return ignored


def _readers(node: Node, index: int) -> Iterator[tuple[int, Reader | None]]:
    """An axis of one input along which the node may read only some positions, and what picks them."""
    count = rank(operand(node, index)) or 0
    if index == 0 and (selection := Selection.of(node)):
        yield selection.axis, selection
    elif count < 3 or count != rank(node.outputs[0]):
        return
    elif is_op(node, "Softmax"):
        yield count - 1, AttentionMask.of(node)
    elif is_op(node, "MatMul") and index == 1 and rank(operand(node)) == count:
        yield count - 2, AttentionMask.behind(operand(node))
    elif is_op(node, "Mul") and count == 3:
        yield 1, PoolingMask.of(operand(node, 1 - index))


def _aligned_axes(value: Value, axis: int) -> dict[Value, set[int]]:
    """All the axes that operators carry to or from one."""
    found: dict[Value, set[int]] = defaultdict(set)
    pending = [(value, axis)]
    while pending:
        value, axis = pending.pop()
        if axis in found[value]:
            continue
        found[value].add(axis)
        if source := value.producer():
            pending += ((operand(source, index), own) for index, own in carriers(source, axis).items())
        for user, index in value.uses():
            for later in range(rank(user.outputs[0]) or 0):
                if carriers(user, later).get(index) == axis:
                    pending += ((output, later) for output in user.outputs)
    return found
