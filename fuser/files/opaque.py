"""How the working graph holds what onnx-ir has no form for. Passes see unknown types and operators."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from fuser.graph.meta import Key
from fuser.graph.queries import defined_values, name_of

_TRAINING = Key["Training"]("training")

VERBATIM = "fuser.verbatim/"
"""Prefixes the domain of a node whose sparse or map attributes are kept as protos."""
SPARSE = "fuser.sparse"
"""The domain of a node that stands for a sparse initializer.

As a constant, it would be folded into a dense one.
"""


class MapType(ir.OpaqueType):
    """A type with a map anywhere in it."""

    def __init__(self, proto: onnx.TypeProto) -> None:
        super().__init__("fuser.map", proto.SerializeToString().hex())
        self.proto = detached(proto)


def has_map(proto: onnx.TypeProto) -> bool:
    kind: str | None = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return has_map(getattr(proto, kind).elem_type)
    return kind == "map_type"


def detached[M: Message](message: M) -> M:
    """A copy, which neither changes with the model that it was part of nor keeps that in memory."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def parts[M: Message](message: Message, kind: type[M]) -> Iterator[M]:
    """Every message of a kind within another, at any depth."""
    if isinstance(message, kind):
        yield message
    for descriptor, content in message.ListFields():
        if descriptor.message_type is not None:
            for child in [content] if isinstance(content, Message) else content:
                yield from parts(child, kind)


@dataclass
class Training:
    """A model's training steps, which read and update its values by name.

    The working graph lists those values as inputs and outputs, so that passes keep them. A file does not.
    """

    steps: list[onnx.TrainingInfoProto] = field(default_factory=list)
    inputs: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, model: ir.Model) -> Training:
        return _TRAINING.get(model) or cls()

    def attach(self, model: ir.Model) -> None:
        _TRAINING.set(model, self)
        names = {name for step in self.steps for node in parts(step, onnx.NodeProto) for name in node.input}
        for step in self.steps:
            names |= {binding.key for binding in (*step.update_binding, *step.initialization_binding)}
            names |= {info.name for info in step.algorithm.output}
        for value in [each for each in defined_values(model.graph) if each.name in names]:
            if value.is_initializer() and not value.is_graph_input():
                model.graph.inputs.append(value)
                self.inputs.add(name_of(value))
            elif value.producer() is not None and not value.is_graph_output():
                model.graph.outputs.append(value)
                self.outputs.add(name_of(value))
