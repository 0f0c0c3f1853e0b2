"""Finds where a loaded graph leaves NCHWc or 8-bit form, only to convert back to it later."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx


@dataclass
class Detour:
    """The round trips out of a fast representation that one operator causes, and their cost."""

    culprits: list[str] = field(default_factory=list)
    """The nodes that force the conversion."""
    converting_ms: float = 0.0
    outside_ms: float = 0.0


def detours(graph: onnx.GraphProto, times: Mapping[str, float], leave: str, enter: str) -> dict[str, Detour]:
    """The detours between `leave` and `enter` operators, grouped by the operator that starts them."""
    returning = _values_leading_to(graph, leave, enter)
    weights = {tensor.name for tensor in graph.initializer}
    found: dict[str, Detour] = defaultdict(Detour)
    exits: dict[str, float] = {}  # values that have just left, with the cost that nobody is charged yet
    outside: dict[str, Detour] = {}
    for node in graph.node:
        spent = times.get(node.name, 0.0)
        detour = next((outside[name] for name in node.input if name in outside), None)
        if node.op_type == enter:
            if detour:
                detour.converting_ms += spent
        elif node.op_type == leave:
            if node.input[0] not in weights:
                exits[node.output[0]] = spent
        elif returning.intersection(node.output):
            left = [name for name in node.input if name in exits]
            if left and detour is None:
                detour = found[node.op_type]
                detour.culprits.append(node.name)
            if detour:
                detour.outside_ms += spent
                for name in left:
                    detour.converting_ms += exits[name]
                    exits[name] = 0.0
                outside |= dict.fromkeys(node.output, detour)
    return found


def _values_leading_to(graph: onnx.GraphProto, leave: str, enter: str) -> set[str]:
    leading: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == enter or (node.op_type != leave and leading.intersection(node.output)):
            leading.update(filter(None, node.input))
    return leading
