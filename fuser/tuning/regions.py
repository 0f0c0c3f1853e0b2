"""Cuts the neighbourhood of some nodes out of a graph, as a model of its own."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from graphlib import TopologicalSorter

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.graph.operators import LINEAR, attribute_key, find_schema
from fuser.graph.queries import constant, dims, is_constant, is_op, operands, subgraphs
from fuser.graph.shapes import infer_model

_MARGIN = 14  # nodes on each side
_LARGEST_SETTING = 8  # elements of an integer constant that tells regions apart


@dataclass(frozen=True)
class Region:
    model: ir.Model
    inputs: list[Value]
    """The whole model's values that the region reads."""
    signature: Hashable
    """Equal for regions that differ only in names, weights and the sizes that symbols stand for."""


def neighbourhood(core: Iterable[Node]) -> list[Node]:
    """The nodes, and those up to the nearest layers on both sides, whose layout is at stake too."""
    middle = list(dict.fromkeys(core))
    before, after = _up_to_layers(middle, Node.predecessors), _up_to_layers(middle, Node.successors)
    inside = dict.fromkeys(middle) | before | after
    sorter = TopologicalSorter({node: [p for p in node.predecessors() if p in inside] for node in inside})
    return list(sorter.static_order())


def _up_to_layers(core: list[Node], neighbours: Callable[[Node], Iterable[Node]]) -> dict[Node, None]:
    found: dict[Node, None] = {}
    frontier = list(core)
    for node in frontier:
        for other in neighbours(node):
            is_new = other not in found and other not in core and other.graph is node.graph
            if is_new and len(found) < _MARGIN and _can_join(other):
                found[other] = None
                if not is_op(other, *LINEAR):
                    frontier.append(other)
    return found


def _can_join(node: Node) -> bool:
    """Shape arithmetic stays outside, and so do nodes whose inputs could not be made up."""
    result = node.outputs[0]
    computes = result.dtype is not None and result.dtype.is_floating_point()
    known = find_schema(node.op_type, node.version, node.domain) is not None and not subgraphs(node)
    return computes and known and all(dims(value) is not None for value in operands(node))


def cut(model: ir.Model, nodes: list[Node]) -> Region:
    """Copy sorted nodes. Names and dynamic dimensions stay, so that they are optimized as before."""
    inside = set(nodes)
    copies: dict[Value, Value] = {}
    numbers: dict[Hashable, int] = {}
    inputs: list[Value] = []
    signature: list[Hashable] = []

    def number(item: Hashable) -> int:
        return numbers.setdefault(item, len(numbers))

    for value in (value for node in nodes for value in operands(node)):
        if value in copies or (value.producer() in inside and not is_constant(value)):
            continue
        shape = tuple(d if isinstance(d, int) else f"d{number(d)}" for d in dims(value) or ())
        copies[value] = Value(name=value.name, type=value.type, shape=ir.Shape(shape))
        if is_constant(value):
            copies[value].const_value = value.const_value
        else:
            inputs.append(value)
        signature.append((number(value), value.dtype, shape, _setting(value)))
    initializers = [copy for copy in copies.values() if copy.const_value is not None]
    body, outputs = [], []
    for node in (node for node in nodes if not is_constant(node.outputs[0])):
        copies |= {value: Value(name=value.name, type=value.type) for value in node.outputs}
        arguments = [value and copies[value] for value in node.inputs]
        results = [copies[value] for value in node.outputs]
        body.append(Node(node.domain, node.op_type, arguments, node.attributes.values(), outputs=results))
        escaping = [v for v in node.outputs if v.is_graph_output() or not inside.issuperset(v.consumers())]
        outputs += [copies[value] for value in escaping]
        wiring = tuple(number(value) for value in (*node.inputs, *node.outputs, *escaping))
        signature.append((node.op_type, attribute_key(node), wiring))
    graph = ir.Graph(
        [copies[value] for value in inputs],
        outputs,
        nodes=body,
        initializers=initializers,
        opset_imports=dict(model.opset_imports),
        name="region",
    )
    region = ir.Model(graph, ir_version=model.ir_version)
    infer_model(region)
    return Region(region, inputs, tuple(signature))


def _setting(value: Value) -> bytes | None:
    is_small = value.const_value is not None and value.const_value.size <= _LARGEST_SETTING
    array = constant(value) if is_small else None
    return array.tobytes() if array is not None and array.dtype.kind == "i" else None
