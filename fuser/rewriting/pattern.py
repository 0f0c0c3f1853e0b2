"""Patterns over the graph, and their matcher. For speed it reads onnx-ir's slots, as the queries do."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnx_ir import Node, Value

from fuser.errors import Refusal
from fuser.graph.operators import argument
from fuser.graph.queries import constant, is_constant, scalar

COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "Sum", "Equal", "And", "Or"})


@dataclass(slots=True)
class Match:
    """What a pattern has bound so far."""

    root: Node
    bound: Mapping[str, Value | Node] = field(default_factory=dict)
    constants: tuple[str, ...] = ()
    inner: tuple[Node, ...] = ()
    """The nodes that the rewrite is meant to make unnecessary."""

    def binding(self, name: str, found: Value | Node) -> Sequence[Match]:
        """The match with the name bound, or none if the name stands for something else."""
        if self.bound.get(name) is found:
            return (self,)
        if name in self.bound:
            return ()
        return (Match(self.root, {**self.bound, name: found}, self.constants, self.inner),)

    def argument(self, name: str) -> object:
        found = self.bound.get(name)
        return constant(found) if name in self.constants and isinstance(found, Value) else found


@dataclass(frozen=True)
class Const:
    """Any constant. The rule receives its array."""

    name: str


class AnyOf:
    """Any of several spellings. The rule receives None for a name that the matching one lacks."""

    def __init__(self, *spellings: Pattern) -> None:
        self.spellings = spellings


class Op:
    """A node of one of the `op_types`, separated by "|", whose first inputs match `inputs`.

    An input is another pattern, a name for any value (the same name twice is the same value), or a number
    for a constant of one element. Commutative operators match in both orders. An inner node must have no
    user outside the match, unless it is `shared`.

    `outputs` names the node's outputs, of which an enclosing pattern reads number `output`. Any other keyword
    is a setting that the node must have, as an attribute, an input or a default; a tuple lists alternatives.
    """

    def __init__(
        self,
        op_types: str,
        *inputs: Pattern,
        name: str | None = None,
        shared: bool = False,
        domain: str = "",
        outputs: Sequence[str] = (),
        output: int = 0,
        **settings: object,
    ) -> None:
        self.op_types = tuple(op_types.split("|"))
        self.inputs, self.name, self.shared, self.domain = inputs, name, shared, domain
        self.outputs, self.output = outputs, output
        self.settings = {key: each if isinstance(each, tuple) else (each,) for key, each in settings.items()}

    def matches(self, node: Node, match: Match) -> Sequence[Match]:
        if node._op_type not in self.op_types or node._domain != self.domain:
            return ()
        values, commutes = node._inputs, self.inputs and node._op_type in COMMUTATIVE
        if len(values) < len(self.inputs) or len(node._outputs) < len(self.outputs):
            return ()
        if (commutes and len(values) != 2) or (self.settings and not self._has_settings(node)):
            return ()
        found = self._match_inputs(values, match)
        if commutes:
            found += self._match_inputs(values[::-1], match)
        for index, name in enumerate(self.outputs):
            found = [named for each in found for named in each.binding(name, node.outputs[index])]
        if self.name is None or not found:
            return found
        return [named for each in found for named in each.binding(self.name, node)]

    def _match_inputs(self, values: Sequence[Value | None], match: Match) -> list[Match]:
        found = [match]
        for index, pattern in enumerate(self.inputs):
            if (value := values[index]) is None or not found:
                return []
            shorter, found = found, []
            for each in shorter:
                found += _match(pattern, value, each)
        return found

    def _has_settings(self, node: Node) -> bool:
        try:
            return all(argument(node, name) in allowed for name, allowed in self.settings.items())
        except Refusal:  # it is computed at run time
            return False


type Pattern = Op | Const | AnyOf | str | float


def is_close(found: float | None, wanted: float) -> bool:
    """Whether a constant is `wanted`, up to the rounding of a float32 or of a literal with 7 digits."""
    exact = float(wanted).is_integer()
    return found is not None and math.isclose(found, wanted, rel_tol=0 if exact else 1e-6)


def _match(pattern: Pattern, value: Value, match: Match) -> Sequence[Match]:
    if isinstance(pattern, str):
        return match.binding(pattern, value)
    if isinstance(pattern, Op):
        node = value._producer
        if node is None or value._index != pattern.output or node._graph is not match.root._graph:
            return ()
        found = pattern.matches(node, match)
        if pattern.shared or not found:
            return found
        return [Match(each.root, each.bound, each.constants, (*each.inner, node)) for each in found]
    if isinstance(pattern, Const):
        if not is_constant(value):
            return ()
        constants = (*match.constants, pattern.name)
        return Match(match.root, match.bound, constants, match.inner).binding(pattern.name, value)
    if isinstance(pattern, AnyOf):
        return [found for spelling in pattern.spellings for found in _match(spelling, value, match)]
    return (match,) if is_close(scalar(value), pattern) else ()
