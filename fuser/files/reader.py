"""From ONNX's protos to the working graph.

onnx-ir's own deserializer drops sparse initializers, fails on maps, lets undefined values through and edits
the proto's tensors later on. This one only reads the proto, and keeps no reference to it.
"""

import math
from collections import ChainMap
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx import AttributeProto
from onnx_ir import Node, Value, serde

from fuser import limits
from fuser.errors import InputError
from fuser.files import weights
from fuser.files.external import WeightsFiles
from fuser.files.opaque import SPARSE, VERBATIM, MapType, Training, detached, has_map, parts
from fuser.files.validity import check_size, significant_outputs
from fuser.graph.meta import QUANTIZATION, SPARSE_PROTO
from fuser.graph.queries import top_graphs

Scope = ChainMap[str, Value]


class Reader:
    """Builds a working graph from a ModelProto."""

    def __init__(self, files: WeightsFiles) -> None:
        self._files = files
        self._pending: set[Value] = set()
        self._in_order = True

    def model(self, proto: onnx.ModelProto) -> ir.Model:
        graph = self._graph(proto.graph, ChainMap())
        graph.opset_imports.update(_opsets(proto.opset_import))
        model = ir.Model(
            graph,
            ir_version=proto.ir_version,
            producer_name=_prose(proto.producer_name),
            producer_version=_prose(proto.producer_version),
            domain=_prose(proto.domain),
            model_version=proto.model_version,
            doc_string=_prose(proto.doc_string),
            functions=[self._function(each) for each in proto.functions],
            metadata_props=_metadata(proto.metadata_props),
            device_configurations=tuple(map(serde.deserialize_model_configuration, proto.configuration)),
        )
        if not self._in_order:
            try:
                for each in top_graphs(model):
                    each.sort()
            except ValueError as error:
                raise InputError("the graph has a cycle") from error
        if proto.training_info:
            Training([self._verbatim(step) for step in proto.training_info]).attach(model)
        return model

    def _graph(self, proto: onnx.GraphProto, outer: Scope) -> ir.Graph:
        if len(outer.maps) > limits.NESTING + 1:
            raise InputError(f"subgraphs are nested past the limit of {limits.NESTING} levels")
        scope = outer.new_child()
        own = scope.maps[0]
        inputs = [_describe(_define(scope, info.name), info) for info in proto.input]
        listed = dict(own)
        initializers, nodes = [], []
        for stored in proto.initializer:
            value = listed.pop(stored.name, None) or _define(scope, stored.name)
            value.const_value = tensor = self._tensor(stored)
            if value.type is None:
                value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(stored.dims)
            initializers.append(value)
        for sparse in proto.sparse_initializer:
            check_size(sparse.values.name, sparse.dims)
            if (overridable := listed.pop(sparse.values.name, None)) is not None:
                initializers.append(value := overridable)
            else:
                value = _define(scope, sparse.values.name)
                value.type = ir.TensorType(_data_type(sparse.values))
                nodes.append(Node(SPARSE, "SparseInitializer", [], outputs=[value], name=""))
            SPARSE_PROTO.set(value, self._verbatim(sparse))
        nodes += self._nodes(proto.node, scope, proto.value_info)
        for note in proto.quantization_annotation:
            if note.tensor_name in own:
                QUANTIZATION.set(own[note.tensor_name], _metadata(note.quant_parameter_tensor_names))
        fed = set(inputs)  # an input that is also an output keeps its own declaration
        outputs = [_result(scope, info.name) for info in proto.output]
        for value, info in zip(outputs, proto.output, strict=True):
            _describe(value, info, with_shape=value not in fed)
        return ir.Graph(
            inputs,
            outputs,
            nodes=nodes,
            initializers=initializers,
            doc_string=_prose(proto.doc_string),
            name=_prose(proto.name),
            metadata_props=_metadata(proto.metadata_props),
        )

    def _function(self, proto: onnx.FunctionProto) -> ir.Function:
        scope: Scope = ChainMap()
        inputs = [_define(scope, name) for name in proto.input]
        nodes = self._nodes(proto.node, scope, proto.value_info)
        for info in proto.value_info:
            if info.name in proto.input:
                _describe(scope[info.name], info)
        graph = ir.Graph(
            inputs,
            [_result(scope, name) for name in proto.output],
            nodes=nodes,
            doc_string=_prose(proto.doc_string),
            opset_imports=_opsets(proto.opset_import),
            metadata_props=_metadata(proto.metadata_props),
        )
        attributes = [self._attribute(each, scope) for each in proto.attribute_proto]
        attributes += [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in proto.attribute]
        return ir.Function(proto.domain, proto.name, proto.overload, graph=graph, attributes=attributes)

    def _nodes(
        self, protos: Sequence[onnx.NodeProto], scope: Scope, infos: Iterable[onnx.ValueInfoProto]
    ) -> list[Node]:
        outputs = [
            [_define(scope, name) if name else Value(name="") for name in each.output] for each in protos
        ]
        for values in outputs:
            self._pending.update(values)
        nodes = [self._node(proto, values, scope) for proto, values in zip(protos, outputs, strict=True)]
        for info in infos:
            if (value := scope.maps[0].get(info.name)) is None:
                continue
            if value.producer() is not None:
                _describe(value, info)
            else:
                _annotate(value, info)
        return nodes

    def _node(self, proto: onnx.NodeProto, outputs: list[Value], scope: Scope) -> Node:
        try:
            inputs = [scope[name] if name else None for name in proto.input]
        except KeyError as error:
            label = proto.name or proto.op_type
            raise InputError(f"the node {label!r} reads the undefined value {error.args[0]!r}") from error
        self._in_order &= self._pending.isdisjoint(inputs)
        attributes = [
            self._attribute(each, scope) for each in proto.attribute if not _means_default(each, proto)
        ]
        self._pending.difference_update(outputs)
        verbatim = any(isinstance(each.value, AttributeProto) for each in attributes)
        return Node(
            VERBATIM * verbatim + _text(proto.domain),
            _text(proto.op_type),
            inputs,
            attributes,
            overload=proto.overload,
            outputs=significant_outputs(proto.op_type, outputs) or [Value(name="")],
            name=_text(proto.name),
            doc_string=_prose(proto.doc_string),
            metadata_props=_metadata(proto.metadata_props),
            device_configurations=tuple(
                serde.deserialize_node_device_configuration(each, scope)
                for each in proto.device_configurations
            ),
        )

    def _attribute(self, proto: AttributeProto, scope: Scope) -> ir.Attr:
        _text(proto.name)
        if not proto.type:
            raise InputError(f"the attribute {proto.name!r} has no type")
        content: object
        match None if proto.ref_attr_name else proto.type:
            case AttributeProto.TENSOR:
                content = self._tensor(proto.t)
            case AttributeProto.TENSORS:
                content = [self._tensor(each) for each in proto.tensors]
            case AttributeProto.GRAPH:
                content = self._graph(proto.g, scope)
            case AttributeProto.GRAPHS:
                content = [self._graph(each, scope) for each in proto.graphs]
            case kind if kind is not None and _lacks_a_form(proto):
                return ir.Attr(proto.name, ir.AttributeType.UNDEFINED, self._verbatim(proto))
            case _:
                return serde.deserialize_attribute(proto)
        return ir.Attr(proto.name, ir.AttributeType(proto.type), content, doc_string=_prose(proto.doc_string))

    def _tensor(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        check_size(proto.name, proto.dims)
        if min(proto.dims, default=0) < 0:
            raise InputError(f"the tensor {proto.name!r} has a negative size")
        dtype, shape, count = _data_type(proto), ir.Shape(proto.dims), math.prod(proto.dims)
        tensor: ir.TensorProtocol
        if dtype == ir.DataType.STRING:
            _check_length(proto, len(proto.string_data), count)
            tensor = ir.StringTensor(list(proto.string_data), shape=shape)
        elif proto.data_location == onnx.TensorProto.EXTERNAL:
            tensor = self._files.tensor(proto, dtype, math.ceil(count * dtype.itemsize))
        else:
            raw = proto.raw_data or serde.TensorProtoTensor(proto).tobytes()
            _check_length(proto, len(raw), math.ceil(count * dtype.itemsize))
            tensor = weights.from_bytes(np.frombuffer(raw, np.uint8), dtype, shape)
        tensor.name, tensor.doc_string = _text(proto.name), _prose(proto.doc_string)
        if proto.metadata_props:
            tensor.metadata_props.update(_metadata(proto.metadata_props))
        return tensor

    def _verbatim[M: Message](self, proto: M) -> M:
        """A copy that needs no weights file."""
        copy = detached(proto)
        for tensor in parts(copy, onnx.TensorProto):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(serde.serialize_tensor(self._tensor(tensor)))
        return copy


def _define(scope: Scope, name: str) -> Value:
    if not _text(name):
        raise InputError("an input or an initializer has no name")
    if name in scope.maps[0]:
        raise InputError(f"the value {name!r} is defined twice")
    scope[name] = value = Value(name=name)
    return value


def _result(scope: Scope, name: str) -> Value:
    if name not in scope.maps[0]:
        raise InputError(f"the output {name!r} is undefined: nothing in its graph computes it")
    return scope[name]


def _describe(value: Value, info: onnx.ValueInfoProto, with_shape: bool = True) -> Value:
    if has_map(info.type):
        value.type = MapType(info.type)
    else:
        value.type = serde.deserialize_type_proto_for_type(info.type) or value.type
        if with_shape and (shape := serde.deserialize_type_proto_for_shape(info.type)) is not None:
            check_size(info.name, [size if isinstance(size, int) else 1 for size in shape])
            value.shape = shape
    _annotate(value, info)
    return value


def _annotate(value: Value, info: onnx.ValueInfoProto) -> None:
    value.doc_string = _prose(info.doc_string) or value.doc_string
    if info.metadata_props:
        value.metadata_props.update(_metadata(info.metadata_props))


def _lacks_a_form(proto: AttributeProto) -> bool:
    if proto.type in (AttributeProto.TYPE_PROTO, AttributeProto.TYPE_PROTOS):
        return any(map(has_map, (proto.tp, *proto.type_protos)))
    if proto.type == AttributeProto.STRINGS:  # tokenizers keep raw bytes there
        return any(text.decode(errors="ignore").encode() != text for text in proto.strings)
    return proto.type in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS)


def _means_default(attribute: AttributeProto, node: onnx.NodeProto) -> bool:
    """Whether it is a window's setting that is left empty, which onnxruntime reads as absent."""
    is_window = attribute.name in ("auto_pad", "pads", "strides", "dilations") and not attribute.ref_attr_name
    return (
        is_window
        and not attribute.s
        and not attribute.ints
        and ("Conv" in node.op_type or "Pool" in node.op_type)
    )


def _data_type(proto: onnx.TensorProto) -> ir.DataType:
    if not 0 < proto.data_type <= max(ir.DataType):
        raise InputError(f"the tensor {proto.name!r} has the unknown type {proto.data_type}")
    return ir.DataType(proto.data_type)


def _check_length(proto: onnx.TensorProto, found: int, needed: int) -> None:
    if found != needed:
        raise InputError(f"the data of the tensor {proto.name!r} does not fit its shape {list(proto.dims)}")


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # what protobuf makes of a string that it cannot decode
        raise InputError(f"the name {name!r} is not UTF-8")
    return name


def _prose(text: str | bytes) -> str | None:
    return text.decode(errors="replace") if isinstance(text, bytes) else text or None


def _metadata(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {_prose(entry.key) or "": _prose(entry.value) or "" for entry in entries}


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else _text(each.domain): each.version for each in imports}
