"""Narrows a language model's logits to the last position, which is all that generating text reads."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.editing import Builder, inherit
from fuser.graph.meta import DECLARED_SHAPES
from fuser.graph.names import Names, clone
from fuser.graph.queries import name_of, producer, rank, subgraphs
from fuser.graph.roles import vocabulary_logits
from fuser.graph.shapes import infer_model

_POSITIONS = 1  # the axis, in [batch, positions, vocabulary]
_LAST = {"starts": -1, "ends": 2**63 - 1, "axes": _POSITIONS}


def with_last_token(model: ir.Model) -> ir.Model:
    """A copy whose logits are [batch, 1, vocabulary]. It still computes them all: passes see to that."""
    names = {name_of(value) for value in _logits(model)}
    if not names:
        raise InputError(
            "--last-token needs a language model, with an output of [batch, positions, vocabulary] "
            "that scores each row of its embedding table"
        )
    narrowed = clone(model)
    outputs = narrowed.graph.outputs
    for value in dict.fromkeys(each for each in outputs if each.name in names):
        first, *repeats = (index for index, each in enumerate(outputs) if each is value)
        _narrow(narrowed, narrowed.graph, first, names)
        for index in repeats:
            outputs[index] = outputs[first]
    declared = DECLARED_SHAPES.get(model) or {}
    DECLARED_SHAPES.set(narrowed, {name: shape for name, shape in declared.items() if name not in names})
    infer_model(narrowed)
    return narrowed


def has_several_positions(model: ir.Model) -> bool:
    """Whether it is a language model that `with_last_token` would change."""
    return bool(_wide_logits(model))


def drops_positions(model: ir.Model, other: ir.Model) -> bool:
    """Whether `other` declares logits for one position where `model` does not."""
    logits = _wide_logits(model)
    return bool(logits) and logits <= _with_one_position(other.graph.outputs)


def _wide_logits(model: ir.Model) -> set[str | None]:
    return {value.name for value in _logits(model)} - _with_one_position(model.graph.outputs)


def _logits(model: ir.Model) -> list[ir.Value]:
    return [value for value in vocabulary_logits(model) if (rank(value) or len(value.shape or ())) == 3]


def _with_one_position(values: Iterable[ir.Value]) -> set[str | None]:
    return {
        each.name for each in values if each.shape and len(each.shape) == 3 and each.shape[_POSITIONS] == 1
    }


def _narrow(model: ir.Model, graph: ir.Graph, index: int, narrowed: set[str]) -> None:
    """Narrow one output, inside the branches of a merged decoder, and note the names that change."""
    output = graph.outputs[index]
    if (branching := producer(output, "If")) and branching.graph is graph and not output.uses():
        for branch in subgraphs(branching):
            _narrow(model, branch, output.index() or 0, narrowed)
    else:
        whole, output = output, _last_position(model, graph, output)
        inherit(output, whole)
        whole.name, whole.shape = Names.of(model).fresh(name_of(whole)), None
        graph.outputs[index] = output
    narrowed.add(name_of(output))
    shape = output.shape.copy() if output.shape and len(output.shape) == 3 else ir.Shape([None] * 3)
    shape[_POSITIONS] = 1
    output.shape = shape


def _last_position(model: ir.Model, graph: ir.Graph, logits: ir.Value) -> ir.Value:
    builder = Builder(model, logits)
    if model.opset_imports[""] < 10:
        last = builder.op("Slice", logits, **{name: [bound] for name, bound in _LAST.items()})
    else:
        bounds = [builder.op("Constant", value=ir.tensor(np.array([n], np.int64))) for n in _LAST.values()]
        last = builder.op("Slice", logits, *bounds)
    graph.extend(builder.nodes)
    return last
