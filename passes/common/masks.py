"""The masks that hide tokens: from attention before a Softmax, and from pooling as a factor of zero."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from fuser import (
    LINEAR,
    DataType,
    Node,
    Patch,
    Value,
    argument,
    constant,
    is_op,
    operand,
    operands,
    producer,
    rank,
    require,
    scalar,
)

SILENCE = 1e8
"""How far a key's mask must lie below another's to leave it a weight of exactly zero.

Scores that could make up for it are spaced further apart in float32 than a Softmax can resolve.
"""
_LARGEST_BIAS = SILENCE / 1000
_LONGEST_FORMULA = 32  # nodes in a row, between the scores and a product or a constant
_KEEP_THE_BOUND = (
    *("Abs", "Cast", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Neg", "Relu", "Reshape"),
    *("Slice", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"),
)


@dataclass(frozen=True)
class AttentionMask:
    """`Softmax(scores + value)`, or `Softmax(Where(value, ...))` with a constant `fill` on one side."""

    value: Value
    fill: tuple[float, float] | None = None
    """What a true and a false condition amount to as an additive mask."""

    @staticmethod
    def of(softmax: Node) -> AttentionMask | None:
        """The mask of a Softmax over the last axis, if it comes from an input and can silence a key."""
        node = producer(operand(softmax), "Add", "Where") if is_op(softmax, "Softmax") else None
        count = rank(softmax.outputs[0]) or 0
        if node is None or count < 3 or argument(softmax, "axis") % count != count - 1:
            return None
        *condition, first, second = operands(node)
        for scores, other in ((first, second), (second, first)):
            if not condition and _can_silence(other):
                mask = AttentionMask(other)
            elif condition and (fill := scalar(other) or 0) <= -SILENCE:
                mask = AttentionMask(condition[0], (fill, 0.0) if other is first else (0.0, fill))
            else:
                continue
            if rank(mask.value) == count and _is_given(mask.value) and _is_moderate(scores):
                return mask
        return None

    @staticmethod
    def behind(weights: Value) -> AttentionMask | None:
        """The mask whose silenced keys are zeros in these attention weights."""
        if (node := producer(weights, "Softmax", "Cast", "Identity", "Where")) is None:
            return None
        if is_op(node, "Softmax"):
            return AttentionMask.of(node)
        keeps_zeros = not is_op(node, "Where") or scalar(operand(node, 1)) == 0  # a guard against NaN
        source = operands(node)[-1]
        return AttentionMask.behind(source) if keeps_zeros and rank(source) == rank(weights) else None

    def reads(self, patch: Patch) -> Value:
        """[batch, tokens]: how many queries may attend to each key.

        Softmax ignores what all keys have in common, so a query whose keys are all masked attends to all.
        """
        op, mask = patch.op, self.value
        if self.fill:
            mask = op("Where", mask, *(patch.constant(each, DataType.FLOAT) for each in self.fill))
        floor = op("Sub", op("ReduceMax", mask, axes=[-1]), SILENCE)
        return _count_false(patch, op("Less", mask, floor), list(range(1, require(rank(mask)) - 1)))


@dataclass(frozen=True)
class PoolingMask:
    """`x * value`, for an x of [batch, tokens, channels]."""

    value: Value

    @staticmethod
    def of(factor: Value) -> PoolingMask | None:
        while node := producer(factor, "Cast", "Expand"):  # neither makes anything else of a zero
            factor = operand(node)
        is_flag = factor.dtype in (DataType.BOOL, DataType.INT32, DataType.INT64)
        return PoolingMask(factor) if is_flag and rank(factor) == 3 and _is_given(factor) else None

    def reads(self, patch: Patch) -> Value:
        """[batch, tokens]: how many channels of each token count."""
        return _count_false(patch, patch.op("Not", patch.op("Cast", self.value, to=DataType.BOOL.value)), [2])


def _count_false(patch: Patch, flags: Value, axes: list[int]) -> Value:
    ones = patch.op("Cast", patch.op("Not", flags), to=DataType.FLOAT.value)
    return patch.op("ReduceSum", ones, axes=axes, keepdims=0)


def _origins(value: Value) -> Iterator[Value]:
    """The inputs, constants and matrix products that a value's numbers are made from."""
    pending, seen = [value], {value}
    while pending:
        node = (value := pending.pop()).producer()
        if node is None or not node.inputs or is_op(node, *LINEAR, "Einsum", "If", "Loop"):
            yield value
        elif not is_op(node, "Shape", "Size"):
            pending += (new := dict.fromkeys(each for each in operands(node) if each not in seen))
            seen.update(new)


def _is_given(mask: Value) -> bool:
    """Whether the caller decides it, unlike a causal mask, which follows from the sizes."""
    return any(each.is_graph_input() for each in _origins(mask))


def _can_silence(mask: Value) -> bool:
    """Whether it is made from a float constant as large as `SILENCE`."""
    constants = (each for each in map(constant, _origins(mask)) if each is not None)
    return any(each.dtype.kind == "f" and float(np.abs(each).max(initial=0)) >= SILENCE for each in constants)


def _is_moderate(scores: Value) -> bool:
    """Whether they hold no second mask, which could silence the other keys and so bring a masked one back."""

    @cache
    def bound(value: Value, depth: int) -> float:
        return _bound(value, lambda each: bound(each, depth - 1)) if depth else math.inf

    return bound(scores, _LONGEST_FORMULA) <= _LARGEST_BIAS


def _bound(value: Value, bound_of: Callable[[Value], float]) -> float:
    """A limit on the absolute numbers in a value, where a matrix product or a length counts as 1."""
    node = value.producer()
    if (numbers := constant(value)) is not None:
        return float(np.abs(numbers.astype(np.float64)).max(initial=0))
    if value.dtype == DataType.BOOL or is_op(node, *LINEAR, "Einsum", "Shape", "Sigmoid", "Tanh"):
        return 1
    if node is None or node.domain:
        return math.inf
    inputs = operands(node)
    if node.op_type in _KEEP_THE_BOUND:
        return bound_of(inputs[0])
    if node.op_type in ("Concat", "Max", "Min", "Range", "Where"):
        return float(np.max([bound_of(each) for each in inputs]))
    if node.op_type in ("Add", "Sub", "Sum"):
        return sum(map(bound_of, inputs))
    if node.op_type == "Mul":
        return math.prod(map(bound_of, inputs))
    if node.op_type == "Div" and (divisor := scalar(inputs[1])):
        return bound_of(inputs[0]) / abs(divisor)
    return math.inf
