"""Cuts the neighbourhood of some nodes out of a graph, as a model of its own."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.graph.editing import extract
from fuser.graph.operators import LINEAR, attribute_key, find_schema
from fuser.graph.queries import constant, dims, is_constant, is_op, operands, subgraphs

_MARGIN = 14  # nodes on each side
_PRODUCTS_PER_ELEMENT = 32  # that take as long as moving one
_LARGEST_SETTING = 8  # elements of an integer constant that tells regions apart


@dataclass(frozen=True)
class Region:
    """A few nodes, cut out as a model that can be timed alone."""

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
    """Whether a region may hold the node: it computes floats, from inputs that can be made up."""
    result = node.outputs[0]
    computes = result.dtype is not None and result.dtype.is_floating_point()
    known = find_schema(node.op_type, node.version, node.domain) is not None and not subgraphs(node)
    return computes and known and all(dims(value) is not None for value in operands(node))


def cut(model: ir.Model, nodes: list[Node], centre: Node) -> Region:
    """Copy sorted nodes. Names and symbolic sizes stay, so that they are optimized as before."""
    signature: list[Hashable] = [nodes.index(centre)]
    nodes = [node for node in nodes if not is_constant(node.outputs[0])]
    part = extract(model, nodes)
    whole = {value.name: value for node in nodes for value in operands(node)}
    numbers: dict[Hashable, int] = {}

    def number(item: Hashable) -> int:
        return numbers.setdefault(item, len(numbers))

    for value in (*part.graph.inputs, *part.graph.initializers.values()):
        shape = tuple(d if isinstance(d, int) else f"d{number(d)}" for d in dims(value) or ())
        signature.append((number(value), value.dtype, shape, _setting(value)))
        if value.is_graph_input():
            value.shape = ir.Shape(shape)
    for node in part.graph:
        signature.append((node.op_type, attribute_key(node), *map(number, (*node.inputs, *node.outputs))))
    signature += map(number, part.graph.outputs)
    return Region(part, [whole[value.name] for value in part.graph.inputs], tuple(signature))


def work(nodes: Iterable[Node], shape: Callable[[Value], Sequence[int]]) -> float:
    """A guess at the time that the nodes take, in elements written."""
    total = 0.0
    for node in nodes:
        sizes = shape(node.outputs[0]) or (1,)
        weights = operands(node)[1].const_value if is_op(node, *LINEAR) else None
        channels = sizes[1 if "Conv" in node.op_type and len(sizes) > 1 else -1]
        products = weights.size / max(channels, 1) if weights is not None else 0
        total += math.prod(sizes) * (1 + products / _PRODUCTS_PER_ELEMENT)
    return total


def _setting(value: Value) -> bytes | None:
    is_small = value.const_value is not None and value.const_value.size <= _LARGEST_SETTING
    array = constant(value) if is_small else None
    return array.tobytes() if array is not None and array.dtype.kind == "i" else None
