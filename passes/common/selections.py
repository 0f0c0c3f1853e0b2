"""A Gather or a Slice that takes a few rows of a tensor, such as its first or last token."""

from dataclasses import dataclass

import numpy as np

from fuser import Node, Patch, Refusal, Value, argument, is_op, operand, rank, require, size_of, slice_of

_TO_THE_END = 2**31 - 1


@dataclass(frozen=True)
class Selection:
    axis: int
    start: int
    end: int

    @staticmethod
    def of(node: Node) -> Selection | None:
        """What the node takes, if that is at most half of an axis other than the last."""
        try:
            axis, start, end = _bounds(node)
            count = require(rank(operand(node)) or None)
        except Refusal:
            return None
        if (size := size_of(operand(node), axis)) is not None:
            is_few = 0 < len(slice_of(size, start, end, 1)) <= size // 2
        else:
            is_few = 0 <= start < end < _TO_THE_END or (start < 0 and not 0 <= end < _TO_THE_END)
        return Selection(axis % count, start, end) if is_few and axis % count < count - 1 else None

    @property
    def commutes_with_broadcasting(self) -> bool:
        """Whether it takes the first or the last row, which an axis of length one has too."""
        return (self.start, self.end) == (0, 1) or (self.start == -1 and self.end >= _TO_THE_END)

    def take(self, patch: Patch, x: Value, axis: int) -> Value:
        """The same rows of another tensor, which keeps its rank."""
        return patch.op("Slice", x, starts=[self.start], ends=[self.end], axes=[axis])


def _bounds(node: Node) -> tuple[int, int, int]:
    if is_op(node, "Gather"):
        require(
            rank(operand(node, 1)) == 0 or (rank(operand(node, 1)), size_of(operand(node, 1), 0)) == (1, 1)
        )
        index = int(np.ravel(argument(node, "indices"))[0])
        return argument(node, "axis"), index, index + 1 or _TO_THE_END
    require(
        is_op(node, "Slice") and len(argument(node, "starts")) == 1 and argument(node, "steps", [1]) == [1]
    )
    return argument(node, "axes", [0])[0], argument(node, "starts")[0], argument(node, "ends")[0]
