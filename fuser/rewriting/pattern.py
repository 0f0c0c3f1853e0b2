"""Patterns over the graph, and their matcher."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnx_ir import Node, Value

from fuser.graph import constant, is_constant, scalar

COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "Sum", "Equal", "And", "Or"})


@dataclass(frozen=True)
class Match:
    root: Node
    bound: dict[str, Value | Node] = field(default_factory=dict)
    constants: frozenset[str] = frozenset()
    inner: tuple[Node, ...] = ()
    """The nodes that the rewrite is meant to make unnecessary."""

    def binding(self, name: str | None, found: Value | Node) -> Iterator["Match"]:
        if name is None or self.bound.get(name) is found:
            yield self
        elif name not in self.bound:
            yield replace(self, bound={**self.bound, name: found})

    def argument(self, name: str) -> object:
        found = self.bound.get(name)
        return constant(found) if name in self.constants and isinstance(found, Value) else found


@dataclass(frozen=True)
class Const:
    """Any constant. The rule receives its array."""

    name: str


class AnyOf:
    """Any of several spellings. The rule receives None for a name that the matching one lacks."""

    def __init__(self, *spellings: "Pattern") -> None:
        self.spellings = spellings


class Op:
    """A node of one of the `op_types`, separated by "|", whose first inputs match `inputs`.

    An input is another pattern, a name for any value (the same name twice is the same value), or a number
    for a constant of one element. Commutative operators match in both orders. An inner node must have no
    user outside the match, unless it is `shared`.
    """

    def __init__(
        self,
        op_types: str,
        *inputs: "Pattern",
        name: str | None = None,
        shared: bool = False,
        domain: str = "",
    ) -> None:
        self.op_types = tuple(op_types.split("|"))
        self.inputs, self.name, self.shared, self.domain = inputs, name, shared, domain

    def matches(self, node: Node, match: Match) -> Iterator[Match]:
        if node.op_type not in self.op_types or node.domain != self.domain:
            return
        orders = [node.inputs]
        if node.op_type in COMMUTATIVE and self.inputs:
            if len(node.inputs) != 2:
                return
            orders.append(node.inputs[::-1])
        if len(node.inputs) < len(self.inputs):
            return
        for order in orders:
            for found in _match_all(self.inputs, order, match):
                yield from found.binding(self.name, node)


Pattern = Op | Const | AnyOf | str | float


def is_close(found: float | None, wanted: float) -> bool:
    """Whether a constant is `wanted`, up to the rounding of a float32 or of a literal with 7 digits."""
    exact = float(wanted).is_integer()
    return found is not None and math.isclose(found, wanted, rel_tol=0 if exact else 1e-6)


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value | None], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
    elif values[0] is not None:
        for found in _match(patterns[0], values[0], match):
            yield from _match_all(patterns[1:], values[1:], found)


def _match(pattern: Pattern, value: Value, match: Match) -> Iterator[Match]:
    if isinstance(pattern, str):
        yield from match.binding(pattern, value)
    elif isinstance(pattern, Op):
        node = value.producer()
        if node is not None and value.index() == 0 and node.graph is match.root.graph:
            for found in pattern.matches(node, match):
                yield found if pattern.shared else replace(found, inner=(*found.inner, node))
    elif isinstance(pattern, Const):
        if is_constant(value):
            yield from replace(match, constants=match.constants | {pattern.name}).binding(pattern.name, value)
    elif isinstance(pattern, AnyOf):
        for spelling in pattern.spellings:
            yield from _match(spelling, value, match)
    elif is_close(scalar(value), pattern):
        yield match
