"""Questions about the working graph, which is onnx-ir's.

Every rule asks them of every node, so they read onnx-ir's slots: its properties take five times as long.
"""

from collections.abc import Container, Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType as DataType, Model as Model, Node as Node, Value as Value

from fuser.graph.meta import DIMS, Array as Array, Dim as Dim, Dims as Dims, per_tensor

_GRAPH_ATTRIBUTES = frozenset({ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS})
_ONE = frozenset({1})
_LARGEST_KEPT = 2**14  # bytes; the array of a larger tensor may pin the pages of a file


def dims(value: Value) -> Dims | None:
    """The inferred shape, if the rank is known. `Value.shape` is only what the file declares."""
    return DIMS.get(value)


def rank(value: Value) -> int | None:
    """The number of axes, if it is known."""
    shape = dims(value)
    return None if shape is None else len(shape)


def size_of(value: Value, axis: int) -> int | None:
    """The length of one axis, if it is static."""
    shape = dims(value) or ()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None


def name_of(value: Value) -> str:
    """The value's name, which is unique in the model and stands for the same numbers after any pass."""
    return value._name or ""


def label(node: Node) -> str:
    """What reports and --block-nodes call a node: its name, or else its first output's."""
    return node.name or name_of(node.outputs[0])


def is_constant(value: Value | None) -> bool:
    """Whether the value is the same on every run. An initializer that a caller may override is not."""
    return value is not None and value._const_value is not None and not value._is_graph_input


def constant(value: Value | None) -> Array | None:
    """The value's numbers, read-only, if it is constant."""
    if value is None or (tensor := value._const_value) is None or value._is_graph_input:
        return None
    kept = _if_small(tensor)
    return _read_only(tensor.numpy()) if kept is None else kept


def _read_only(numbers: Array) -> Array:
    array = np.asarray(numbers).view()
    array.flags.writeable = False
    return array


@per_tensor
def _if_small(numbers: Array) -> Array | None:
    return _read_only(numbers) if numbers.nbytes <= _LARGEST_KEPT else None


def scalar(value: Value | None) -> float | None:
    """The number in a constant of one element, whatever its rank."""
    if value is None or value._const_value is None or not _ONE.issuperset(dims(value) or ()):
        return None
    array = constant(value)
    return None if array is None or array.size != 1 or array.dtype.kind in "OSUc" else float(array.flat[0])


def operand(node: Node, index: int = 0) -> Value:
    """An input that the operator requires."""
    value = node._inputs[index]
    assert value is not None
    return value


def optional_operand(node: Node, index: int) -> Value | None:
    """An input, or None if it is left out."""
    return node._inputs[index] if index < len(node._inputs) else None


def operands(node: Node) -> list[Value]:
    """The inputs that are not left out."""
    return [value for value in node._inputs if value is not None]


def is_op(node: Node | None, *op_types: str) -> bool:
    """Whether the node is one of these standard operators."""
    return node is not None and node._op_type in op_types and node._domain == ""


def producer(value: Value | None, *op_types: str) -> Node | None:
    """The node that computes the value, if it is one of these standard operators."""
    node = None if value is None else value._producer
    return node if node is not None and node._op_type in op_types and node._domain == "" else None


def sole_user(value: Value) -> Node | None:
    """The one node that needs the value, if nothing else does and it is in the same graph."""
    first = None
    for use in value._uses:
        if first is not None and use.node is not first:
            return None
        first = use.node
    return first if first is not None and first._graph is value.graph and not value._is_graph_output else None


def users(value: Value) -> Iterator[Node]:
    """The value's readers, lazily and with repeats. `Value.uses` would copy them all."""
    return (use.node for use in value._uses)


def is_private(value: Value, nodes: Container[Node | None]) -> bool:
    """Whether nothing but these nodes needs the value."""
    return not value.is_graph_output() and all(use.node in nodes for use in value._uses)


def is_used(value: Value) -> bool:
    """Whether a node reads the value, or it is an output."""
    return bool(value._uses) or value._is_graph_output


def subgraphs(node: Node) -> list[ir.Graph]:
    """The graphs in the node's attributes."""
    found: list[ir.Graph] = []
    for attribute in node._attributes.data.values():
        if attribute._type in _GRAPH_ATTRIBUTES and not attribute.is_ref():
            found += [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value
    return found


def walk(graph: ir.Graph) -> Iterator[Node]:
    """Every node, in order, with a node's subgraphs before the node itself."""
    for node in graph:
        for body in subgraphs(node) if node._attributes.data else ():
            yield from walk(body)
        yield node


def graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and all that are nested in it, outer ones first."""
    yield graph
    for node in graph:
        for body in subgraphs(node):
            yield from graphs(body)


def top_graphs(model: ir.Model) -> list[ir.Graph]:
    """The graphs that are nested in no other: the main one, and the body of each local function."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def defined_values(graph: ir.Graph) -> Iterator[Value]:
    """The graph's own inputs, initializers and node outputs, without those of its subgraphs."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from (value for value in node.outputs if value.name)


def required_inputs(graph: ir.Graph) -> list[Value]:
    """The inputs that a caller must feed."""
    return [value for value in graph.inputs if not value.is_initializer()]


def overridable_inputs(graph: ir.Graph) -> list[Value]:
    """The inputs that have an initializer as their default."""
    return [value for value in graph.inputs if value.is_initializer()]


def stored_tensors(graph: ir.Graph) -> Iterator[ir.TensorProtocol]:
    """Initializers, and the tensors that attributes hold, where some exporters keep all the weights."""
    for scope in graphs(graph):
        yield from (each.const_value for each in scope.initializers.values() if each.const_value is not None)
    for node in walk(graph):
        yield from (each.value for each in node.attributes.values() if each.type == ir.AttributeType.TENSOR)


@per_tensor
def count_denormals(numbers: Array) -> int:
    """The float32 numbers that are too small to be normal. They are read in blocks, to spare a copy."""
    blocks = np.nditer(numbers, ["external_loop", "buffered", "zerosize_ok"], buffersize=2**16)
    return sum(
        int(((sizes < np.finfo(np.float32).tiny) & (sizes > 0)).sum()) for sizes in map(np.abs, blocks)
    )
