"""Keeps every value's type and dimensions up to date."""

from collections import deque
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import Refusal
from fuser.graph.meta import DIMS, HIDDEN_SIZES, INPUT_DIMS, VALUES
from fuser.graph.operators import find_schema
from fuser.graph.queries import Dim, dims, is_constant, is_op, name_of, operands, subgraphs
from fuser.graph.shapes.contrib import infer_contrib
from fuser.graph.shapes.rules import CORRECTIONS, GAP_FILLERS, is_disputed_slice
from fuser.graph.shapes.standard import Inferred, PartialDims, implied_types, infer_outputs
from fuser.graph.shapes.values import knowledge, propagate_values


def infer_model(model: ir.Model) -> None:
    """Infer everything afresh. A pass that edits the graph by hand needs this; rules do not."""
    for value in model.graph.inputs:
        DIMS.set(value, INPUT_DIMS.get(value) or _declared_dims(value))
    misfits: list[Node] = []
    _infer_graph(model.graph, model.opset_imports, misfits)
    HIDDEN_SIZES.set(model, _size_computations_before(misfits))


def guards_shape_conflict(model: ir.Model, node: Node) -> bool:
    """Whether the node computes a size that a later node cannot take, as one in a branch that never runs.

    onnxruntime loads such a model only as long as it cannot tell that size, so the node must stay as it is.
    """
    hidden = HIDDEN_SIZES.get(model)
    return node.outputs[0].name in hidden if hidden else False


def _size_computations_before(misfits: list[Node]) -> frozenset[str]:
    seen, pending = set(misfits), list(misfits)
    while pending:
        node = pending.pop()
        read = [*operands(node), *(value for body in subgraphs(node) for value in body.outputs)]
        pending += (new := {source for value in read if (source := value.producer())} - seen)
        seen |= new
    return frozenset(
        name_of(node.outputs[0])
        for node in seen
        if subgraphs(node)
        or any(v.dtype == ir.DataType.INT64 and not is_constant(v) for v in (*operands(node), *node.outputs))
    )


def infer_node(node: Node) -> bool:
    """Refine what is known of the node's outputs. False if the node does not fit its schema."""
    schema = find_schema(node.op_type, node.version, node.domain)
    if is_op(node, "Constant") and (tensor := _constant_tensor(node)) is not None:
        node.outputs[0].const_value = tensor
        _describe_constant(node.outputs[0])
        return True
    found: list[Inferred] | None
    if schema is None:
        found = infer_contrib(node, infer_node)
    else:
        found = _infer_control_flow(node) if subgraphs(node) else infer_outputs(node, schema)
    if found is None:
        return False
    for value, (kind, shape) in zip(node.outputs, found, strict=False):
        if kind is not None and kind != value.type:  # an equal one may have a denotation
            value.type = kind
        set_dims(value, _refined(node, value, shape))
    propagate_values(node)
    return True


def propagate(nodes: Iterable[Node]) -> bool:
    """Infer these nodes again, and their users for as long as something new is learnt. True if it was."""
    pending, learnt = deque(nodes), False
    while pending:
        node = pending.popleft()
        before = [_knowledge(value) for value in node.outputs]
        infer_node(node)
        for value, old in zip(node.outputs, before, strict=True):
            if _knowledge(value) != old:
                pending.extend(value.consumers())
                learnt = True
    return learnt


def set_dims(value: Value, shape: PartialDims | None) -> None:
    """Add to what is known of a value's shape. A dimension that nothing names gets a symbol of its own.

    A symbol gives way only to a number, so that each value changes a few times at most.
    """
    if shape is None:
        return
    known: PartialDims | None = dims(value)
    if known is None or len(known) != len(shape):
        known = (None,) * len(shape)
    sizes = tuple(
        new if isinstance(new, int) else old if old is not None else new or f"{name_of(value)}:{axis}"
        for axis, (old, new) in enumerate(zip(known, shape, strict=True))
    )
    DIMS.set(value, sizes)


def inherit_facts(new: Value, old: Value) -> None:
    """Give a value what is known of an equal one, in the symbols that the rest of the graph uses."""
    own = dims(new)
    if dims(old) is not None:
        DIMS.set(new, dims(old))
        set_dims(new, own)
    inherited, inferred = (VALUES.get(value) for value in (old, new))
    if new.const_value is None and knowledge(inherited) >= knowledge(inferred):
        VALUES.set(new, inherited)


def _knowledge(value: Value) -> tuple[int, int]:
    return knowledge(dims(value)), knowledge(VALUES.get(value))


def _infer_graph(graph: ir.Graph, opsets: dict[str, int], misfits: list[Node]) -> None:
    for value in graph.initializers.values():
        if is_constant(value):
            _describe_constant(value)
    for node in graph:
        node.version = opsets.get(node.domain)
        for body in subgraphs(node):
            _infer_graph(body, opsets, misfits)
        for value in node.outputs:
            DIMS.set(value, None)
            VALUES.set(value, None)
        _type_inputs(node)
        if not infer_node(node) or is_disputed_slice(node):
            misfits.append(node)


def _type_inputs(node: Node) -> None:
    """Give an input without a type the one that the other inputs imply, as a MatMul's weights do."""
    if all(value is None or value.type is not None for value in node.inputs):
        return
    if schema := find_schema(node.op_type, node.version, node.domain):
        for value, kind in zip(node.inputs, implied_types(node, schema, of_outputs=False), strict=False):
            if value is not None and value.type is None:
                value.type = kind


def _constant_tensor(node: Node) -> ir.TensorProtocol | None:
    plain = node.attributes.data.get("value")  # onnx-ir's own getter spends long on checking its type
    return ir.convenience.get_const_tensor(node.outputs[0]) if plain is None else plain.value


def _describe_constant(value: Value) -> None:
    assert value.const_value is not None
    value.type = ir.TensorType(value.const_value.dtype)
    DIMS.set(value, tuple(value.const_value.shape.numpy()))


def _declared_dims(value: Value) -> tuple[Dim, ...] | None:
    """An input's shape. onnxruntime checks its numbers but not its names, so each open axis is its own."""
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    return tuple(
        d if isinstance(d, int) and d >= 0 else f"{name_of(value)}:{axis}"
        for axis, d in enumerate(value.shape)
    )


def _refined(node: Node, value: Value, shape: PartialDims | None) -> PartialDims | None:
    """ONNX's answer, improved by our own rule for the operator."""
    rule = CORRECTIONS.get(node.op_type)
    overrules = rule is not None
    if not overrules and (shape is None or None in shape) and value is node.outputs[0]:
        rule = GAP_FILLERS.get(node.op_type)
    if rule is None or node.domain or value.type is None:
        return shape
    try:
        ours = rule(node)
    except Refusal:
        return shape
    if ours is None or any(isinstance(size, int) and size < 0 for size in ours):
        return None
    if shape is None or len(shape) != len(ours):
        return ours
    first, second = (ours, shape) if overrules else (shape, ours)
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def _infer_control_flow(node: Node) -> list[Inferred]:
    bodies = subgraphs(node)
    if node.op_type == "If":
        return [_either(a, b) for a, b in zip(bodies[0].outputs, bodies[1].outputs, strict=False)]
    if node.op_type in ("Loop", "Scan"):  # what they carry may change its shape from turn to turn
        return [(value.type, None) for value in bodies[0].outputs[-len(node.outputs) :]]
    return []


def _either(first: Value, second: Value) -> Inferred:
    a, b = dims(first), dims(second)
    if a is None or b is None or len(a) != len(b):
        return first.type, None
    return first.type, tuple(x if x == y else None for x, y in zip(a, b, strict=True))
