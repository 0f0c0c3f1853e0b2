"""Values that are computed or stored twice."""

import hashlib
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, MutableMapping

import numpy as np
import onnx_ir as ir

from fuser import (
    Array,
    Context,
    DataType,
    Model,
    Node,
    Pass,
    Value,
    attribute_key,
    graphs,
    is_constant,
    is_pure,
    is_used,
    may_be_declared_wrongly,
    name_of,
    per_tensor,
    remove_unused,
    require,
    subgraphs,
    symbolic_values,
    users,
)

_FINGERPRINT = 64  # elements
_WORTH_HOISTING = 1 << 12  # bytes


def merge_duplicates(model: Model, context: Context) -> int:
    return _merge(model.graph, {})


def share_constants(model: Model, context: Context) -> int:
    _hoist_shared_constants(model.graph)
    return merge_duplicates(model, context)


def _merge(graph: ir.Graph, seen: MutableMapping[Hashable, Node]) -> int:
    count, copies = _merge_constants(graph), []
    for node in graph:
        if bodies := subgraphs(node):
            count += sum(_merge(body, ChainMap({}, seen)) for body in bodies)
        elif node.outputs and _may_merge(node):
            first = seen.setdefault(_key(node), node)
            if first is node or any(value.is_graph_output() for value in node.outputs):
                continue
            if not any(map(may_be_declared_wrongly, first.outputs)):
                count += any(map(is_used, node.outputs))
                for old, new in zip(node.outputs, first.outputs, strict=True):
                    old.replace_all_uses_with(new)
                copies.append(node)
    remove_unused(copies)
    return count


def _may_merge(node: Node) -> bool:
    # Runtimes recognise a quantized operator only if it has DequantizeLinear nodes of its own.
    return node.op_type != "DequantizeLinear" and is_pure(node)


def _key(node: Node) -> Hashable:
    """Equal for nodes that do the same to the same inputs, or reach the same sizes by any route."""
    output = node.outputs[0]
    sizes = symbolic_values(output) if len(node.outputs) == 1 else None
    if sizes is not None and None not in (elements := tuple(sizes.flat)):
        return output.dtype, sizes.shape, elements
    present = tuple(bool(value.name) for value in node.outputs)
    return node.op_identifier(), tuple(node.inputs), attribute_key(node), present


def _merge_constants(graph: ir.Graph) -> int:
    count = 0
    for group in _lookalikes(graph):
        firsts: dict[bytes, Value] = {}
        for value in group:
            first = firsts.setdefault(_digest(require(value.const_value)), value)
            if first is not value:
                value.replace_all_uses_with(first)
                graph.initializers.pop(name_of(value))
                count += 1
    return count


def _hoist_shared_constants(main: ir.Graph) -> None:
    """Move to the main graph the large constants that several graphs hold, like a decoder's branches."""
    for group in _lookalikes(*graphs(main)) if any(map(subgraphs, main)) else ():
        is_large = require(group[0].const_value).nbytes >= _WORTH_HOISTING
        if (
            is_large
            and len({value.graph for value in group}) > 1
            and not any(_needs_own_constants(node) for value in group for node in users(value))
        ):
            for value in (value for value in group if value.graph is not main):
                main.register_initializer(require(value.graph).initializers.pop(name_of(value)))


def _needs_own_constants(node: Node) -> bool:
    """With an outer graph's weights, a Conv misses the blocked layout, and a blocked MatMul fails to load."""
    return "Conv" in node.op_type or node.op_type == "DequantizeLinear"


def _lookalikes(*scopes: ir.Graph) -> Iterator[list[Value]]:
    """Groups of constants that agree in a few places, so that most weights are never read in full."""
    groups: dict[Hashable, list[Value]] = defaultdict(list)
    for value in (value for graph in scopes for value in graph.initializers.values()):
        if is_constant(value) and value.dtype != DataType.STRING and not value.is_graph_output():
            groups[_fingerprint(require(value.const_value))].append(value)
    return (group for group in groups.values() if len(group) > 1)


@per_tensor
def _fingerprint(array: Array) -> Hashable:
    return array.dtype, array.shape, array.flat[:_FINGERPRINT].tobytes()


@per_tensor
def _digest(array: Array) -> bytes:
    return hashlib.blake2b(np.ascontiguousarray(array).view(np.uint8).data).digest()


PASS = Pass(
    "common-subexpressions", "simplify", "Compute equal nodes and store equal weights once.", merge_duplicates
)
LAST_PASS = Pass(
    "shared-constants",
    "target",
    "Store and compute once what later passes wrote twice.",
    share_constants,
    late=True,
)
