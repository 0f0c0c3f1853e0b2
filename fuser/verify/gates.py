"""Finds layers in a lower precision that do run, but whose results a Where or a zero factor throws away."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph.queries import is_constant, is_op, label, name_of, operands, subgraphs, walk
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture
from fuser.verify.coverage import reads_data

_MAKES_A_SWITCH = ("Cast", "Unsqueeze", "Reshape", "Expand", "Not", "Sub", "Equal", "Greater", "Less")


class _Gate(NamedTuple):
    """An operand of a node, which counts only where the truth of `switch` is `opens_on`."""

    node: ir.Node
    position: int
    switch: str
    opens_on: bool


def gated_gap(original: ir.Model, candidate: ir.Model, runtime: Runtime, inputs: Iterable[Feeds]) -> str:
    """A sentence on a lowered layer that reached no output on any of the inputs, or nothing."""
    shut = [gate for node in candidate.graph for gate in _gates(node)]
    if not shut or not _hides_lowered(original, candidate, shut):
        return ""
    with suppress(RunError):  # the comparison has dealt with it
        capture = Capture(runtime, candidate, [gate.switch for gate in shut])
        for found in map(capture.run, inputs):
            shut = [gate for gate in shut if not np.any((found[gate.switch] != 0) == gate.opens_on)]
            if not _hides_lowered(original, candidate, shut):
                return ""
        while len(shut) > 1 and not _hides_lowered(original, candidate, shut[:1]):
            if not _hides_lowered(original, candidate, shut[1:]):
                break
            del shut[0]
        node = shut[0].node
        return f"on every input the {node.op_type} {label(node)!r} drops what is computed in lower precision"
    return ""


def _gates(node: ir.Node) -> list[_Gate]:
    if is_op(node, "Where") and not is_constant(condition := operands(node)[0]):
        return [_Gate(node, 1, name_of(condition), True), _Gate(node, 2, name_of(condition), False)]
    factors = enumerate(operands(node) if is_op(node, "Mul") else [])
    return [_Gate(node, 1 - at, name_of(each), True) for at, each in factors if _is_switch(each)]


def _is_switch(value: ir.Value) -> bool:
    """Whether a factor is a truth value, or an input that no layer has worked on."""
    node = value.producer()
    if node is None or value.dtype == ir.DataType.BOOL:
        return not is_constant(value)
    return is_op(node, *_MAKES_A_SWITCH) and any(map(_is_switch, operands(node)))


def _hides_lowered(original: ir.Model, candidate: ir.Model, shut: Collection[_Gate]) -> bool:
    """Whether the nodes that reach the outputs only through these gates compute in a new narrow type."""
    cut = {(gate.node, gate.position) for gate in shut}
    needed: set[ir.Value | None] = set(candidate.graph.outputs)
    hidden = []
    for node in reversed(candidate.graph):
        nested = [inner for body in subgraphs(node) for inner in walk(body)]
        if needed.isdisjoint(node.outputs):
            hidden += [node, *nested]
        else:
            needed.update(each for at, each in enumerate(node.inputs) if (node, at) not in cut)
            needed.update(each for inner in nested for each in inner.inputs)
    return bool(_narrow_types(hidden) - _narrow_types(walk(original.graph))) and any(
        not is_op(node, "Cast") and reads_data(node.outputs) for node in hidden
    )


def _narrow_types(nodes: Iterable[ir.Node]) -> set[ir.DataType]:
    types = {value.dtype for node in nodes for value in operands(node)}
    others = (ir.DataType.BOOL, ir.DataType.STRING, ir.DataType.UNDEFINED)
    return {each for each in types if each is not None and each not in others and each.itemsize < 4}
