"""From the working graph to ONNX's protos, leaving the bytes of large tensors for the caller to place."""

from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import Node, Value, serde

from fuser.files.opaque import SPARSE, VERBATIM, MapType, Training
from fuser.files.validity import significant_outputs
from fuser.graph.meta import QUANTIZATION, SPARSE_PROTO
from fuser.graph.operators import MICROSOFT
from fuser.graph.queries import defined_values, name_of

_LARGE, _LARGE_INDICES = 2**13, 2**20
"""In bytes. Shape inference cannot read settings, such as the sizes of a Split, from a weights file."""
_INDICES = (ir.DataType.INT64, ir.DataType.INT32)
type Deferred = tuple[onnx.TensorProto, ir.TensorProtocol]


class Outline:
    """A model's proto in which large tensors are `deferred`: they have everything but their data.

    `as_seen_by_passes` keeps the inputs and outputs that stand for training steps, instead of those steps.
    """

    def __init__(self, model: ir.Model, as_seen_by_passes: bool = False) -> None:
        self.deferred: list[Deferred] = []
        self.proto = proto = onnx.ModelProto(ir_version=model.ir_version)
        for field in ("producer_name", "producer_version", "domain", "model_version"):
            if content := getattr(model, field):
                setattr(proto, field, content)
        _annotate(proto, model)
        _import(proto, model.opset_imports)
        proto.configuration.extend(map(serde.serialize_model_configuration, model.device_configurations))
        self._graph(proto.graph, model.graph)
        for function in model.functions.values():
            self._function(proto.functions.add(), function)
        if not as_seen_by_passes:
            training = Training.of(model)
            proto.training_info.extend(training.steps)
            _drop(proto.graph.input, training.inputs)
            _drop(proto.graph.output, training.outputs)

    @property
    def size(self) -> int:
        """The bytes of the whole model, but for a few that frame each deferred tensor."""
        return self.proto.ByteSize() + sum(tensor.nbytes for _, tensor in self.deferred)

    def _graph(self, proto: onnx.GraphProto, graph: ir.Graph) -> None:
        proto.name = graph.name or "graph"
        _annotate(proto, graph)
        for value in graph.inputs:
            _declare(proto.input.add(), value)
        for value in graph.outputs:
            _declare(proto.output.add(), value)
        for value in graph.initializers.values():
            if value.const_value is not None:
                self._tensor(proto.initializer.add(), value.const_value, name_of(value))
        for node in graph:
            if node.domain != SPARSE:
                self._node(proto.node.add(), node)
        _make_names_unique(proto.node)
        for value in defined_values(graph):
            if (sparse := SPARSE_PROTO.get(value)) and value.const_value is None:
                proto.sparse_initializer.append(sparse)
                proto.sparse_initializer[-1].values.name = name_of(value)
            if annotation := QUANTIZATION.get(value):
                note = proto.quantization_annotation.add(tensor_name=name_of(value))
                _fill(note.quant_parameter_tensor_names, annotation)
            if _needs_info(value) and not value.is_graph_input() and not value.is_graph_output():
                _declare(proto.value_info.add(), value)

    def _function(self, proto: onnx.FunctionProto, function: ir.Function) -> None:
        proto.name, proto.domain = function.name, function.domain
        if function.overload:
            proto.overload = function.overload
        _annotate(proto, function)
        _import(proto, function.opset_imports)
        proto.input.extend(map(name_of, function.inputs))
        proto.output.extend(map(name_of, function.outputs))
        for name, attribute in function.attributes.items():
            if attribute.value is None:
                proto.attribute.append(name)
            else:
                self._attribute(proto.attribute_proto.add(), attribute)
        for node in function:
            self._node(proto.node.add(), node)
        for value in filter(_needs_info, defined_values(function.graph)):
            _declare(proto.value_info.add(), value)

    def _node(self, proto: onnx.NodeProto, node: Node) -> None:
        proto.op_type = node.op_type
        if domain := node.domain.removeprefix(VERBATIM):
            proto.domain = domain
        if node.name:
            proto.name = node.name
        if node.overload:
            proto.overload = node.overload
        _annotate(proto, node)
        proto.input.extend(["" if value is None else name_of(value) for value in node.inputs])
        proto.output.extend(map(name_of, significant_outputs(node.op_type, node.outputs)))
        for attribute in node.attributes.values():
            self._attribute(proto.attribute.add(), attribute)
        for configuration in node.device_configurations:
            proto.device_configurations.append(serde.serialize_node_device_configuration(configuration))

    def _attribute(self, proto: onnx.AttributeProto, attribute: ir.Attr) -> None:
        content, kind = attribute.value, attribute.type
        if attribute.is_ref():
            serde.serialize_reference_attribute_into(proto, attribute)
        elif isinstance(content, onnx.AttributeProto):
            proto.CopyFrom(content)
        elif kind == ir.AttributeType.TENSOR:
            self._tensor(_begin(proto, attribute).t, content, content.name)
        elif kind == ir.AttributeType.GRAPH:
            self._graph(_begin(proto, attribute).g, content)
        elif kind == ir.AttributeType.GRAPHS:
            for graph in content:
                self._graph(_begin(proto, attribute).graphs.add(), graph)
        else:
            serde.serialize_attribute_into(proto, attribute)

    def _tensor(self, proto: onnx.TensorProto, tensor: ir.TensorProtocol, name: str | None) -> None:
        if name:
            proto.name = name
        proto.data_type = tensor.dtype.value
        proto.dims.extend(tensor.shape.numpy())
        _annotate(proto, tensor)
        if tensor.dtype == ir.DataType.STRING:
            proto.string_data.extend(s.encode() if isinstance(s, str) else s for s in tensor.numpy().flat)
        elif tensor.nbytes < (_LARGE_INDICES if tensor.dtype in _INDICES else _LARGE):
            proto.raw_data = tensor.tobytes()
        else:
            self.deferred.append((proto, tensor))


def refer(proto: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Say where in an external file a deferred tensor's data is."""
    proto.data_location = onnx.TensorProto.EXTERNAL
    _fill(proto.external_data, {"location": location, "offset": str(offset), "length": str(length)})


def _needs_info(value: Value) -> bool:
    """Whether the value carries something that no inference would find again."""
    if value.doc_string or value.metadata_props:
        return True
    source = value.producer()
    if source is None or source.domain == SPARSE or value.type is None:
        return False
    if value.shape is not None:  # stale shapes were dropped on loading, so this one is meant
        return True
    if source.domain in ("", MICROSOFT):  # onnxruntime infers the types of both
        return False
    return not onnx.defs.has(source.op_type, source.domain.removeprefix(VERBATIM))


def _declare(info: onnx.ValueInfoProto, value: Value) -> None:
    info.name = name_of(value)
    _annotate(info, value)
    if isinstance(value.type, MapType):
        info.type.CopyFrom(value.type.proto)
    elif value.type is not None:
        serde.serialize_type_into(info.type, value.type)
        if value.shape is not None:
            serde.serialize_shape_into(info.type, value.shape)


def _begin(proto: onnx.AttributeProto, attribute: ir.Attr) -> onnx.AttributeProto:
    proto.MergeFrom(
        onnx.AttributeProto(name=attribute.name, type=attribute.type.name, doc_string=attribute.doc_string)
    )
    return proto


def _annotate(proto: Any, source: Any) -> None:
    if source.doc_string:
        proto.doc_string = source.doc_string
    if source.metadata_props:
        _fill(proto.metadata_props, source.metadata_props)


def _fill(entries: Any, contents: Mapping[str, str]) -> None:
    for key, content in contents.items():
        entries.add(key=key, value=content)


def _import(proto: onnx.ModelProto | onnx.FunctionProto, opsets: Mapping[str, int]) -> None:
    for domain, version in opsets.items():
        proto.opset_import.add(domain=domain, version=version)


def _drop(infos: MutableSequence[onnx.ValueInfoProto], names: Iterable[str]) -> None:
    for info in [info for info in infos if info.name in names]:
        infos.remove(info)


def _make_names_unique(nodes: Sequence[onnx.NodeProto]) -> None:
    """ONNX lets two nodes of a graph share a name, as inlined ones may, and onnxruntime does not."""
    taken, seen = {node.name for node in nodes}, set()
    for index, node in enumerate(nodes):
        if node.name and node.name in seen:
            while node.name in taken:
                node.name += f"_{index}"
            taken.add(node.name)
        seen.add(node.name)
