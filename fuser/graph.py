"""Questions about the working graph, which is onnx-ir's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir import Node, Value

Array = npt.NDArray[Any]
Dim = int | str
"""A size, or a symbol. Equal symbols are equal sizes on every run; different ones may be equal too."""
Dims = tuple[Dim, ...]

_GRAPH_ATTRIBUTES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def dims(value: Value) -> Dims | None:
    """The inferred shape, if the rank is known. `Value.shape` is only what the file declares."""
    found: Dims | None = value.meta.get("dims")
    return found


def rank(value: Value) -> int | None:
    shape = dims(value)
    return None if shape is None else len(shape)


def size_of(value: Value, axis: int) -> int | None:
    """The length of one axis, if it is static."""
    shape = dims(value) or ()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None


def name_of(value: Value) -> str:
    """The value's name, which is unique in the model and stands for the same numbers after any pass."""
    return value.name or ""


def is_constant(value: Value | None) -> bool:
    """Whether the value is the same on every run. An initializer that a caller may override is not."""
    return value is not None and value.const_value is not None and not value.is_graph_input()


def constant(value: Value | None) -> Array | None:
    """The value's numbers, read-only, if it is constant."""
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    tensor = value.const_value
    if not isinstance(tensor, ir.TensorProtoTensor):
        array = np.asarray(tensor.numpy()).view()
    else:  # decoded on every call otherwise
        source, array = value.meta.get("decoded", (None, None))
        if source is not tensor:
            array = tensor.numpy()
            value.meta["decoded"] = tensor, array
    array.flags.writeable = False
    return array


def scalar(value: Value | None) -> float | None:
    """The number in a constant of one element, whatever its rank."""
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    array = constant(value)
    return None if array is None or array.dtype.kind in "OSUc" else float(array.reshape(()))


def operand(node: Node, index: int = 0) -> Value:
    """An input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def optional_operand(node: Node, index: int) -> Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def operands(node: Node) -> list[Value]:
    return [value for value in node.inputs if value is not None]


def is_op(node: Node | None, *op_types: str) -> bool:
    """Whether the node is one of these standard operators."""
    return node is not None and node.op_type in op_types and node.domain == ""


def producer(value: Value | None, *op_types: str) -> Node | None:
    """The node that computes the value, if it is one of these standard operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def sole_user(value: Value) -> Node | None:
    """The one node that needs the value, if nothing else does and it is in the same graph."""
    users = value.consumers()
    alone = len(users) == 1 and not value.is_graph_output() and users[0].graph is value.graph
    return users[0] if alone else None


def is_used(value: Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def subgraphs(node: Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.values():
        if attribute.type in _GRAPH_ATTRIBUTES and not attribute.is_ref():
            found += [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value
    return found


def walk(graph: ir.Graph) -> Iterator[Node]:
    """Every node, in order, with a node's subgraphs before the node itself."""
    for node in graph:
        for body in subgraphs(node):
            yield from walk(body)
        yield node


def graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and all that are nested in it, outer ones first."""
    yield graph
    for node in graph:
        for body in subgraphs(node):
            yield from graphs(body)


def defined_values(graph: ir.Graph) -> Iterator[Value]:
    """The graph's own inputs, initializers and node outputs, without those of its subgraphs."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from (value for value in node.outputs if value.name)


def required_inputs(graph: ir.Graph) -> list[Value]:
    """The inputs that a caller must feed."""
    return [value for value in graph.inputs if not value.is_initializer()]
