"""What is in a model."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from fuser.files.opaque import MapType
from fuser.files.sources import Source, load
from fuser.graph.queries import name_of, required_inputs, stored_tensors, walk


@dataclass
class Port:
    """An input or an output of a model."""

    name: str
    type: str
    shape: list[int | str | None] | None
    """None for an unknown rank, or for an unknown size."""

    @classmethod
    def of(cls, value: ir.Value) -> Port:
        shape = None if value.shape is None else [_dimension(size) for size in value.shape]
        return cls(name_of(value), _type_text(value.type), shape)


@dataclass
class Weights:
    """The totals of a model's stored tensors."""

    tensors: int = 0
    elements: int = 0
    bytes: int = 0


@dataclass
class Inspection:
    producer: str
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    overridable_weights: int
    nodes: int
    operators: dict[str, int]
    weights: dict[str, Weights]
    functions: list[str]
    metadata: dict[str, str]


def inspect(model: Source) -> Inspection:
    """A model's interface, operators and weights, those of its subgraphs included."""
    loaded = load(model)
    graph = loaded.graph
    operators = Counter(_qualified(node.domain, node.op_type) for node in walk(graph))
    weights: dict[str, Weights] = defaultdict(Weights)
    for tensor in stored_tensors(graph):
        total = weights[tensor.dtype.name.lower()]
        total.tensors += 1
        total.elements += tensor.size
        total.bytes += tensor.nbytes
    return Inspection(
        producer=f"{loaded.producer_name or ''} {loaded.producer_version or ''}".strip(),
        opsets={domain or "ai.onnx": version for domain, version in loaded.opset_imports.items()},
        inputs=[Port.of(value) for value in required_inputs(graph)],
        outputs=[Port.of(value) for value in graph.outputs],
        overridable_weights=sum(value.is_initializer() for value in graph.inputs),
        nodes=operators.total(),
        operators=dict(operators.most_common()),
        weights=dict(sorted(weights.items(), key=lambda item: -item[1].bytes)),
        functions=[_qualified(each.domain, each.name) for each in loaded.functions.values()],
        metadata=dict(loaded.metadata_props),
    )


def _type_text(kind: ir.TypeProtocol | None) -> str:
    if isinstance(kind, MapType):
        return _proto_text(kind.proto)
    return str(kind or "unknown").lower()


def _proto_text(kind: onnx.TypeProto) -> str:
    if kind.HasField("map_type"):
        keys = ir.DataType(kind.map_type.key_type).name.lower()
        return f"map({keys}, {_proto_text(kind.map_type.value_type)})"
    for wrapper in ("sequence", "optional"):
        if kind.WhichOneof("value") == f"{wrapper}_type":
            return f"{wrapper}({_proto_text(getattr(kind, f'{wrapper}_type').elem_type)})"
    return ir.DataType(kind.tensor_type.elem_type).name.lower()


def _dimension(size: int | ir.SymbolicDim) -> int | str | None:
    return size.value if isinstance(size, ir.SymbolicDim) else size if size >= 0 else None


def _qualified(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name
