"""Builds the nodes that pack the live tokens of a batch into one sequence, and spread them out again."""

from collections.abc import Iterable

import numpy as np

from fuser import DataType, Patch, Value, dims, require

from .axes import spans
from .liveness import Reader
from .selections import Selection

_FIRST = Selection(1, 0, 1)


class Packing:
    """Between [batch, tokens, channels] and [1, live tokens, channels].

    Packed tensors keep their rank, so that every operator and every fusion takes them as before.
    """

    def __init__(self, patch: Patch, readers: Iterable[Reader], extents: Iterable[tuple[Value, int, int]]):
        """Each of the `extents` is a value, an axis of it, and the axis of [batch, tokens] that it spans."""
        self._patch, op = patch, patch.op
        readers = list(dict.fromkeys([*readers, _FIRST]))
        reads = op("Sum", *(each.reads(patch) for each in readers if not isinstance(each, Selection)))
        for extent in extents:
            reads = self._broadcast(reads, *extent)
        positions = op("Range", patch.constant(0), op("Gather", op("Shape", reads), 1), 1)
        selected = (self._count(each, positions) for each in readers if isinstance(each, Selection))
        live = op("Cast", op("Sum", reads, *selected), to=DataType.BOOL.value)
        self.grid = require(dims(live))
        """The batch and the tokens of every unpacked tensor."""
        self._coordinates = op("Unsqueeze", op("Transpose", op("NonZero", live)), axes=[0])
        ones = op("Cast", live, to=DataType.INT64.value)
        earlier = op("CumSum", op("ReduceSum", ones, axes=[1]), 0, exclusive=1)
        self._slots = op("Add", op("CumSum", ones, 1), op("Sub", earlier, 1))

    def pack(self, x: Value) -> Value:
        op, coordinates = self._patch.op, self._coordinates
        if require(dims(x))[:2] != self.grid:  # it may be broadcast along an axis
            sizes = op("Slice", op("Shape", x), starts=[0], ends=[2])
            coordinates = op("Min", coordinates, op("Sub", sizes, 1))
        return op("GatherND", x, coordinates)

    def unpack(self, x: Value) -> Value:
        """A padded token gets the row of the last live one before it, which spares filling in zeros.

        The first token always counts as live, so that no row, and no NaN, passes to another sequence.
        """
        return self._patch.op("Gather", self._patch.op("Squeeze", x, axes=[0]), self._slots)

    def _broadcast(self, reads: Value, value: Value, axis: int, along: int) -> Value:
        if spans(require(dims(reads))[along], require(dims(value))[axis]):
            return reads
        op = self._patch.op
        size = op("Gather", op("Shape", value), [axis])
        return op("Expand", reads, size if along else op("Concat", size, np.ones(1, np.int64), axis=0))

    def _count(self, selection: Selection, positions: Value) -> Value:
        """[tokens]: how often each is selected."""
        op = self._patch.op
        hits = op("Equal", op("Unsqueeze", selection.take(self._patch, positions, 0), axes=[1]), positions)
        return op("ReduceSum", op("Cast", hits, to=DataType.FLOAT.value), axes=[0], keepdims=0)
