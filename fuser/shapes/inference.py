"""Keeps every value's type and dimensions up to date."""

from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import Refusal
from fuser.graph import Dim, dims, is_constant, name_of, subgraphs
from fuser.operators import find_schema
from fuser.shapes import symbols
from fuser.shapes.standard import Inferred, PartialDims, infer_outputs


def infer_model(model: ir.Model) -> None:
    """Infer everything afresh. A pass that edits the graph by hand needs this; rules do not."""
    for value in model.graph.inputs:
        value.meta["dims"] = _declared_dims(value)
    _infer_graph(model.graph, model.opset_imports)


def infer_node(node: Node) -> bool:
    """Refine what is known of the node's outputs. False if the node does not fit its schema."""
    schema = find_schema(node.op_type, node.version, node.domain)
    if schema is None:
        return True
    if (
        node.op_type == "Constant"
        and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None
    ):
        node.outputs[0].const_value = tensor
        _describe_constant(node.outputs[0])
        return True
    found = _infer_control_flow(node) if subgraphs(node) else infer_outputs(node, schema)
    if found is None:
        return False
    for value, (kind, shape) in zip(node.outputs, found, strict=False):
        value.type = kind or value.type
        if shape is not None and None in shape and value.index() == 0:
            shape = _fill_gaps(node, shape)
        set_dims(value, shape)
    return True


def propagate(nodes: Iterable[Node]) -> None:
    """Infer these nodes again, and their users for as long as something new is learnt."""
    pending = deque(nodes)
    while pending:
        node = pending.popleft()
        before = [dims(value) for value in node.outputs]
        infer_node(node)
        for value, old in zip(node.outputs, before, strict=True):
            if dims(value) != old:
                pending.extend(value.consumers())


def set_dims(value: Value, shape: PartialDims | None) -> None:
    """Add to what is known of a value's shape. A dimension that nothing names gets a symbol of its own."""
    if shape is None:
        return
    known: PartialDims | None = dims(value)
    if known is None or len(known) != len(shape):
        known = (None,) * len(shape)
    value.meta["dims"] = tuple(
        old if isinstance(old, int) else new if new is not None else old or f"{name_of(value)}:{axis}"
        for axis, (old, new) in enumerate(zip(known, shape, strict=True))
    )


def _infer_graph(graph: ir.Graph, opsets: dict[str, int]) -> None:
    for value in graph.initializers.values():
        if is_constant(value):
            _describe_constant(value)
    for node in graph:
        node.version = opsets.get(node.domain)
        for body in subgraphs(node):
            _infer_graph(body, opsets)
        for value in node.outputs:
            value.meta.pop("dims", None)
        infer_node(node)


def _describe_constant(value: Value) -> None:
    assert value.const_value is not None
    value.type = ir.TensorType(value.const_value.dtype)
    value.meta["dims"] = value.const_value.shape.numpy()


def _declared_dims(value: Value) -> tuple[Dim, ...] | None:
    """An input's shape. Exporters write "?" or "None" for unrelated sizes, so only proper names tie two."""
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    labels = [d if isinstance(d, int) else d.value or "" for d in value.shape]
    counts = Counter(labels)

    def is_meaningful(label: Dim) -> bool:
        if isinstance(label, int):
            return label >= 0
        return label.isidentifier() and counts[label] == 1 and label.lower() not in ("none", "unk", "unknown")

    return tuple(d if is_meaningful(d) else f"{name_of(value)}:{axis}" for axis, d in enumerate(labels))


def _fill_gaps(node: Node, shape: PartialDims) -> PartialDims:
    with suppress(Refusal):
        rule = symbols.RULES.get(node.op_type) if node.domain == "" else None
        if rule and (extra := rule(node)) and len(extra) == len(shape):
            return tuple(more if size is None else size for size, more in zip(shape, extra, strict=True))
    return shape


def _infer_control_flow(node: Node) -> list[Inferred]:
    bodies = subgraphs(node)
    if node.op_type == "If":
        return [_either(a, b) for a, b in zip(bodies[0].outputs, bodies[1].outputs, strict=False)]
    if node.op_type in ("Loop", "Scan"):
        return [(value.type, None) for value in bodies[0].outputs[-len(node.outputs) :]]
    return []


def _either(first: Value, second: Value) -> Inferred:
    a, b = dims(first), dims(second)
    if a is None or b is None or len(a) != len(b):
        return first.type, None
    return first.type, tuple(x if x == y else None for x, y in zip(a, b, strict=True))
