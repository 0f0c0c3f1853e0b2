"""Picks the inner tensors to compare, which show errors that a saturated output hides."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import onnx_ir as ir

from fuser.graph.queries import is_constant, name_of, operands, subgraphs, walk

_TENSORS_NEAR_OUTPUTS, _TENSORS_ELSEWHERE = 12, 12


def common_tensors(original: ir.Model, candidate: ir.Model) -> list[str]:
    """The names of some float tensors that both models compute, half of them near the outputs."""
    common = set(_inner_tensors(original))
    names = dict.fromkeys(name for name in _inner_tensors(candidate) if name in common)
    near = islice((name for name in _back_from_outputs(candidate) if name in names), _TENSORS_NEAR_OUTPUTS)
    chosen = {*near, *list(names)[:: len(names) // _TENSORS_ELSEWHERE + 1]}
    return [name for name in names if name in chosen]


def _back_from_outputs(model: ir.Model) -> Iterator[str]:
    """Breadth first, so that each head of the model gets its turn."""
    pending, seen = deque(model.graph.outputs), set(model.graph.outputs)
    while pending:
        yield name_of(value := pending.popleft())
        if (source := value.producer()) is not None:
            readers = [source, *(node for body in subgraphs(source) for node in walk(body))]
            new = dict.fromkeys(each for node in readers for each in operands(node) if each not in seen)
            pending += new
            seen.update(new)


def _inner_tensors(model: ir.Model) -> Iterator[str]:
    floats = [ir.TensorType(each) for each in (ir.DataType.FLOAT, ir.DataType.DOUBLE)]
    for value in (value for node in model.graph if node.inputs for value in node.outputs):
        if value.type in floats and value.uses() and not value.is_graph_output() and not is_constant(value):
            yield name_of(value)
