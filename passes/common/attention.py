"""Recognises scaled dot-product attention, however an exporter spelled it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fuser import (
    Dims,
    Node,
    Patch,
    Value,
    argument,
    dims,
    operand,
    operands,
    producer,
    rank,
    require,
    scalar,
    size_of,
)

SWAP_HEADS = (0, 2, 1, 3)
"""Between [batch, length, heads, width] and [batch, heads, length, width]."""
SWAP_LAST = (0, 1, 3, 2)
_IN_ORDER = (0, 1, 2, 3)


@dataclass(frozen=True)
class Heads:
    """Queries, keys or values as [batch, heads, length, width]: scale * repeat(transpose(source, perm))."""

    source: Value
    perm: tuple[int, ...] = _IN_ORDER
    scale: float = 1.0
    repeats: int = 1
    """How many query heads in a row share each of these."""

    @staticmethod
    def of(value: Value, perm: tuple[int, ...] = _IN_ORDER) -> Heads:
        """transpose(value, perm), traced back through Transposes, scales and a repetition of heads."""
        require(rank(value) == 4)
        heads = Heads(value, perm)
        while earlier := heads._traced_back():
            heads = earlier
        return heads

    def _traced_back(self) -> Heads | None:
        if (node := producer(self.source, "Transpose")) and (inner := argument(node, "perm")):
            return replace(self, source=operand(node), perm=tuple(inner[axis] for axis in self.perm))
        if scaled := _scaled(self.source):
            return replace(self, source=scaled[0], scale=self.scale * scaled[1])
        if self.perm[1] == 1 and (repeated := _repeated(self.source)):
            return replace(self, source=repeated[0], repeats=self.repeats * repeated[1])
        return None

    @property
    def dims(self) -> Dims:
        """The shape before any repetition."""
        return tuple(require(dims(self.source))[axis] for axis in self.perm)

    def static(self, axis: int) -> int:
        size = self.dims[axis]
        return require(size if isinstance(size, int) else None, "the number or size of heads is dynamic")

    def build(self, patch: Patch, perm: Sequence[int] = _IN_ORDER) -> Value:
        """The heads, transposed by `perm`, without their scale and repetition."""
        merged = tuple(self.perm[axis] for axis in perm)
        return self.source if merged == _IN_ORDER else patch.op("Transpose", self.source, perm=list(merged))


@dataclass(frozen=True)
class Attention:
    """softmax(scale * query @ key^T + sum(biases)) @ value"""

    query: Heads
    key: Heads
    value: Heads
    scale: float
    """The product of all the scales on the queries, the keys and the scores."""
    biases: tuple[Value, ...]
    """Additive masks and position biases."""
    guarded: bool
    """Whether a fully masked row gives zeros in place of NaN."""
    nodes: tuple[Node, ...]
    """From the product of queries and keys to the result."""

    @staticmethod
    def ending_at(result: Value) -> Attention:
        """Refuses anything else."""
        context, outer_guard = _unguarded(result)
        mix = require(producer(context, "MatMul"))
        weights, inner_guard = _unguarded(operand(mix))
        softmax = require(producer(weights, "Softmax"))
        require(rank(weights) == 4 and argument(softmax, "axis") in (-1, 3))
        scores = require(_Scores.of(operand(softmax)))
        product = scores.nodes[0]
        query, key = Heads.of(operand(product)), Heads.of(operand(product, 1), SWAP_LAST)
        value = Heads.of(operand(mix, 1))
        require(query.repeats == 1 and value.scale == 1)
        scale = scores.scale * query.scale * key.scale
        nodes = (*scores.nodes, softmax, *inner_guard, mix, *outer_guard)
        return Attention(query, key, value, scale, scores.biases, bool(inner_guard or outer_guard), nodes)

    def guard(self, patch: Patch, result: Value) -> Value:
        """Zero the NaN rows of a result, if the original does. A row of NaN weights gives just such a row."""
        if not self.guarded:
            return result
        return patch.op("Where", patch.op("IsNaN", result), patch.constant(0, result.dtype), result)


@dataclass(frozen=True)
class _Scores:
    """scale * MatMul + sum(biases)"""

    nodes: tuple[Node, ...]
    scale: float = 1.0
    biases: tuple[Value, ...] = ()

    @staticmethod
    def of(value: Value, depth: int = 4) -> _Scores | None:
        node = producer(value, "MatMul", "Mul", "Div", "Add")
        if node is None or depth < 0:
            return None
        if node.op_type == "MatMul":
            return _Scores((node,))
        if node.op_type == "Add":
            for rest, bias in (operands(node), operands(node)[::-1]):
                if inner := _Scores.of(rest, depth - 1):
                    return _Scores((*inner.nodes, node), inner.scale, (*inner.biases, bias))
        elif (scaled := _scaled(value)) and (inner := _Scores.of(scaled[0], depth - 1)) and not inner.biases:
            return _Scores((*inner.nodes, node), inner.scale * scaled[1])
        return None


def is_scaled_product(scores: Value) -> bool:
    """Whether the scores are a MatMul times numbers, and so as finite as its operands."""
    found = _Scores.of(scores)
    return found is not None and not found.biases and math.isfinite(found.scale)


def _scaled(value: Value) -> tuple[Value, float] | None:
    """The value as another times a number."""
    if node := producer(value, "Mul", "Div"):
        first, second = operands(node)
        if (number := scalar(second)) and rank(first) == 4:
            return first, number if node.op_type == "Mul" else 1 / number
        if (number := scalar(first)) and rank(second) == 4 and node.op_type == "Mul":
            return second, number
    return None


def _repeated(value: Value) -> tuple[Value, int] | None:
    """The value as another with each head repeated: [B, H, T, D] to [B, H, n, T, D] to [B, H * n, T, D]."""
    merge = producer(value, "Reshape")
    expand = merge and producer(operand(merge), "Expand")
    unsqueeze = expand and producer(operand(expand), "Unsqueeze", "Reshape")
    if not (expand and unsqueeze and rank(source := operand(unsqueeze)) == 4):
        return None
    batch, heads, *rest = require(dims(source))
    repeats = size_of(expand.outputs[0], 2)
    if not (repeats and isinstance(heads, int)):
        return None
    steps = [dims(node.outputs[0]) for node in (unsqueeze, expand)]
    spreads = steps == [(batch, heads, 1, *rest), (batch, heads, repeats, *rest)]
    return (source, repeats) if spreads and dims(value) == (batch, heads * repeats, *rest) else None


def _unguarded(value: Value) -> tuple[Value, tuple[Node, ...]]:
    """x and the nodes of Where(IsNaN(x), 0, x), or else the value itself."""
    where = producer(value, "Where")
    test = where and producer(operand(where), "IsNaN")
    if where and test and scalar(operand(where, 1)) == 0:
        x = operand(test)
        if x is operand(where, 2) and rank(x) == rank(value):
            return x, (test, where)
    return value, ()
