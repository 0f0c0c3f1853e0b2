"""From graphsurgeon's graph to the working graph. Raises ValueError for one that makes no sense."""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx
from onnx_graphsurgeon.ir.tensor import LazyValues, SparseValues

from fuser.files.surgeon.outward import Origins, StoredValues, plain_attribute
from fuser.graph.editing import copy_annotations


@dataclass
class _Scope:
    graph: ir.Graph
    origin: ir.Graph | None
    outer: _Scope | None
    values: ChainMap[int | str, ir.Value] = field(default_factory=ChainMap)
    """By a tensor's identity, and a variable by its name too, which is how graphsurgeon's export links."""


class Inward:
    """Converts a graphsurgeon graph to a working graph, and tracks which nodes changed."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self.sources: dict[ir.Value, ir.Value] = {}
        """For each value that was there before, with the same name and weights, its old self."""
        self.changed: set[ir.Node] = set()
        self.removed = 0

    def graph(self, graph: gs.Graph, outer: _Scope | None = None) -> ir.Graph:
        made = ir.Graph([], [], nodes=[], name=graph.name, doc_string=graph.doc_string or None)
        scope = _Scope(
            made, self._origins.of(graph), outer, outer.values.new_child() if outer else ChainMap()
        )
        made.inputs.extend(self._define(tensor, scope) for tensor in graph.inputs)
        nodes = [node for node in graph.nodes if node.outputs]
        outputs = [[self._define(tensor, scope) for tensor in node.outputs] for node in nodes]
        for node, values in zip(nodes, outputs, strict=True):
            made.append(self._node(node, values, scope))
        made.outputs.extend(self._output(tensor, scope) for tensor in graph.outputs)
        if scope.origin is not None:
            self._restore(made, scope.origin)
            self.removed += len(set(scope.origin).difference(map(self._origins.of, nodes)))
        return made

    def _restore(self, made: ir.Graph, origin: ir.Graph) -> None:
        made.metadata_props.update(origin.metadata_props)  # graphsurgeon has the doc string
        made.meta.update(origin.meta)
        for value in made.inputs:
            if (source := self.sources.get(value)) is not None and source.is_initializer():
                value.const_value = source.const_value
                made.register_initializer(value)

    def _node(self, node: gs.Node, outputs: list[ir.Value], scope: _Scope) -> ir.Node:
        origin: ir.Node | None = self._origins.of(node)
        old = dict(origin.attributes) if origin else {}
        edits = len(self.changed), self.removed
        attributes = [self._attribute(name, each, old.get(name), scope) for name, each in node.attrs.items()]
        inputs = [self._use(tensor, scope) for tensor in node.inputs]
        made = ir.Node(
            node.domain or "", node.op, inputs, attributes, outputs=outputs, name=node.name or None
        )
        if origin is not None:
            copy_annotations(made, origin)
            made.meta.update(origin.meta)
            made.overload = origin.overload
        if origin is None or edits != (len(self.changed), self.removed) or not self._is_same(made, origin):
            self.changed.add(made)
        return made

    def _is_same(self, node: ir.Node, origin: ir.Node) -> bool:
        def same_attribute(new: ir.Attr, old: ir.Attr) -> bool:
            if new.type == old.type == ir.AttributeType.GRAPH:
                return self.same_interface(new.value, old.value)
            return new is old

        return (
            (node.op_identifier(), node.name or "") == (origin.op_identifier(), origin.name or "")
            and self._same_values(node.inputs, origin.inputs)
            and self._same_values(node.outputs, origin.outputs)
            and node.attributes.keys() == origin.attributes.keys()
            and all(same_attribute(each, origin.attributes[name]) for name, each in node.attributes.items())
        )

    def same_interface(self, graph: ir.Graph, origin: ir.Graph) -> bool:
        return self._same_values([*graph.inputs, *graph.outputs], [*origin.inputs, *origin.outputs])

    def _same_values(self, new: Any, old: Any) -> bool:
        found = [self.sources.get(value, value) if value and value.name else None for value in new]
        return found == [value if value and value.name else None for value in old]

    def _attribute(self, name: str, given: Any, old: ir.Attr | None, scope: _Scope) -> ir.Attr:
        if isinstance(given, gs.Graph):
            return ir.AttrGraph(name, self.graph(given, scope))
        if isinstance(given, gs.Constant):
            stored = old.value if old and old.type == ir.AttributeType.TENSOR else None
            tensor = _weights(given, stored)
            return old if old and tensor is stored else ir.AttrTensor(name, tensor)
        if isinstance(given, ir.Attr):
            return given
        if old and repr(given) == repr(plain_attribute(old)):
            return old
        return ir.serde.deserialize_attribute(OnnxExporter.export_attributes({name: given})[0])

    def _define(self, tensor: gs.Tensor, scope: _Scope) -> ir.Value:
        if tensor.is_empty():
            return ir.Value(name="")
        if id(tensor) in scope.values.maps[0]:
            raise ValueError(f"{tensor.name!r} is defined twice")
        value = self._value(tensor, None)
        scope.values[id(tensor)] = scope.values[tensor.name] = value
        return value

    def _use(self, tensor: gs.Tensor, scope: _Scope) -> ir.Value | None:
        if tensor.is_empty():
            return None
        if id(tensor) in scope.values:
            return scope.values[id(tensor)]
        if not isinstance(tensor, gs.Constant):
            return scope.values.get(tensor.name) or ir.Value(name=tensor.name)  # undefined: fine if dead
        origin: ir.Value | None = self._origins.of(tensor)
        while scope.outer and not (origin and origin.graph is scope.origin):
            scope = scope.outer
        value = scope.values[id(tensor)] = self._value(
            tensor, _weights(tensor, origin.const_value if origin else None)
        )
        while value.name in scope.graph.initializers:
            value.name = f"{value.name}_"
        scope.graph.initializers.add(value)
        return value

    def _output(self, tensor: gs.Tensor, scope: _Scope) -> ir.Value:
        value = self._use(tensor, scope)
        if value is None or value.graph is None:
            raise ValueError(f"nothing computes the output {tensor.name!r}")
        if value.graph is scope.graph:
            return value
        copy = ir.Node("", "Identity", [value], outputs=[ir.Value(name=value.name, type=value.type)])
        scope.graph.append(copy)
        return copy.outputs[0]

    def _value(self, tensor: gs.Tensor, weights: ir.TensorProtocol | None) -> ir.Value:
        value = ir.Value(name=tensor.name, const_value=weights)
        origin: ir.Value | None = self._origins.of(tensor)
        if weights is not None:
            value.type = ir.TensorType(weights.dtype)
        elif tensor.dtype is not None and (number := dtype_to_onnx(tensor.dtype)):
            kind = ir.TensorType(ir.DataType(number))
            value.type = ir.SequenceType(kind) if getattr(tensor, "type", "") == "sequence_type" else kind
            value.shape = None if tensor.shape is None else ir.Shape(tensor.shape)
        if origin is not None:
            copy_annotations(value, origin)
            value.type = value.type or origin.type
            if weights is None:
                value.shape = origin.shape  # the sizes that were shown are inferred, and may be stale by now
            if tensor.name == origin.name and (weights is None or weights is origin.const_value):
                self.sources[value] = origin
                value.meta.update(origin.meta)
        return value


def _weights(constant: gs.Constant, old: ir.TensorProtocol | None) -> ir.TensorProtocol:
    """The constant's tensor, which is `old` itself if the numbers are unchanged."""
    held = constant._values
    if isinstance(held, StoredValues):
        return held.source
    if isinstance(held, SparseValues):
        raise ValueError(
            f"{constant.name!r} is sparse, which graphsurgeon reads wrongly; pass the ONNX model"
        )
    if isinstance(held, LazyValues) and not onnx.external_data_helper.uses_external_data(held.tensor):
        proto = onnx.TensorProto()
        proto.CopyFrom(held.tensor)  # a tensor is renamed with its value, and this one is the caller's
        return ir.serde.deserialize_tensor(proto)
    if isinstance(held, LazyValues):
        raise ValueError(f"the external data of {constant.name!r} is not loaded; pass the model's path")
    array = constant.values
    new = ir.StringTensor(array.astype(bytes)) if array.dtype.kind in "OSU" else ir.Tensor(array.copy())
    return old if old is not None and _same_numbers(old, array) else new


def _same_numbers(tensor: ir.TensorProtocol, array: Any) -> bool:
    stored = tensor.numpy()
    return (stored.dtype, stored.shape, stored.tobytes()) == (array.dtype, array.shape, array.tobytes())
