"""Gives the marked nodes the half type, with one Cast wherever a tensor is needed in the other."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from fuser import (
    Builder,
    DataType,
    Model,
    Names,
    Node,
    Value,
    dims,
    graphs,
    inherit,
    is_constant,
    is_op,
    is_used,
    name_of,
    operand,
    producer,
    remove_unused,
    set_dims,
    walk,
)

from .signatures import FLOAT, HalfSignature

_ANY_TYPE = ("Cast", "Shape", "Size")


def key_of(node: Node) -> str:
    """Names a node in any copy of the model."""
    return next(filter(None, map(name_of, node.outputs)), "")


def convert(model: Model, marked: Mapping[str, HalfSignature], half: DataType, interface: bool) -> None:
    """Convert the marked nodes to half. With `interface`, the main graph's inputs and outputs too."""
    conversion = _Conversion(model, half)
    nodes = [(node, marked.get(key_of(node))) for node in walk(model.graph)]
    outputs = [
        (graph, index, half if interface and graph is model.graph else DataType.FLOAT)
        for graph in graphs(model.graph)
        for index, value in enumerate(graph.outputs)
        if value.type == FLOAT
    ]
    if interface:
        conversion.narrow([value for value in model.graph.inputs if not value.is_initializer()])
    for node, signature in nodes:
        for index, value in enumerate(node.inputs):
            if value is not None and signature and index in signature.inputs:
                node.replace_input_with(index, conversion.as_type(value, half))
            elif value is not None and value in conversion.narrowed and not is_op(node, *_ANY_TYPE):
                node.replace_input_with(index, conversion.as_type(value, DataType.FLOAT))
        if signature:
            conversion.narrow([node.outputs[index] for index in signature.outputs])
    renamed = {}
    for graph, index, dtype in outputs:
        old = graph.outputs[index]
        if old.dtype != dtype and not old.is_graph_input():
            if old not in renamed:
                renamed[old] = conversion.as_output(old, dtype)
            graph.outputs[index] = renamed[old]
    conversion.sweep()


class _Conversion:
    def __init__(self, model: Model, half: DataType) -> None:
        self._model, self._names, self._half = model, Names.of(model), half
        self._copies: dict[Value, Value] = {}
        """A value in the other type."""
        self.narrowed: set[Value] = set()

    def narrow(self, values: list[Value]) -> None:
        for value in values:
            if value.type == FLOAT:
                value.type = ir.TensorType(
                    self._half, denotation=value.type.denotation if value.type else None
                )
                self.narrowed.add(value)

    def as_type(self, value: Value, dtype: DataType) -> Value:
        if value.dtype == dtype:
            return value
        if (cast := producer(value, "Cast")) and operand(cast).dtype in (dtype, DataType.FLOAT):
            self._copies[value] = self.as_type(operand(cast), dtype)
        elif value not in self._copies:
            self._copies[value] = self._rounded(value) if is_constant(value) else self._cast(value, dtype)
        return self._copies[value]

    def as_output(self, value: Value, dtype: DataType) -> Value:
        """The value in this type, under its own name."""
        output = value if is_constant(value) else self.as_type(value, dtype)
        if (
            output is value
            or output.producer() is None
            or output.is_graph_output()
            or output.graph is not value.graph
        ):
            output = self._cast(value, dtype)
        name = name_of(value)
        value.name = self._names.fresh(name)
        inherit(output, value)
        output.name = name
        return output

    def sweep(self) -> None:
        """Remove the constants and Casts that only their copies needed."""
        for value, copy in self._copies.items():
            if is_used(value) or not (is_constant(value) or producer(value, "Cast")):
                continue
            if value.is_initializer() and value.graph is not None:
                value.graph.initializers.pop(name_of(value))
            remove_unused([value.producer()])
            if copy.is_initializer() and is_constant(value):
                copy.name = value.name

    def _cast(self, value: Value, dtype: DataType) -> Value:
        graph, source = value.graph, value.producer()
        assert graph is not None
        read = operand(source) if source and is_op(source, "Cast") else value  # never stack two
        builder = Builder(self._model, value)
        copy = builder.op("Cast", read, to=int(dtype))
        copy.type = ir.TensorType(dtype)  # inference finds none if `read` has none
        if source is not None:
            graph.insert_after(source, builder.nodes)
        elif len(graph):
            graph.insert_before(graph[0], builder.nodes)
        else:
            graph.extend(builder.nodes)
        return copy

    def _rounded(self, value: Value) -> Value:
        """A half copy of a constant, made lazily so that a large model's weights are never all in memory."""
        assert value.graph is not None and value.const_value is not None
        tensor, half = value.const_value, self._half
        copy = Value(name=self._names.fresh(name_of(value)), type=ir.TensorType(half))
        set_dims(copy, dims(value))

        def numbers() -> ir.TensorProtocol:
            return ir.tensor(np.asarray(tensor.numpy(), half.numpy()))

        copy.const_value = ir.LazyTensor(numbers, half, ir.Shape(tensor.shape.numpy()), name=copy.name)
        value.graph.register_initializer(copy)
        return copy
