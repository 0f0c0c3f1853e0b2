"""Edits of the working graph, for code that does not go through a rule."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.graph.meta import INPUT_DIMS, QUANTIZATION
from fuser.graph.names import Names
from fuser.graph.queries import dims, is_constant, is_used, name_of, operands, subgraphs, walk
from fuser.graph.shapes import infer_model, infer_node

type _Annotated = Value | Node | ir.TensorProtocol


class Builder:
    """Makes nodes with fresh names and inferred outputs. The caller inserts its `nodes` into a graph."""

    def __init__(self, model: ir.Model, near: Value) -> None:
        self._model, self._stem = model, name_of(near)
        self.nodes: list[Node] = []

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.multi_op(op_type, *inputs, outputs=1, **attributes)[0]

    def multi_op(
        self, op_type: str, *inputs: Value | None, outputs: int, domain: str = "", **attributes: Any
    ) -> Sequence[Value]:
        results = [Value(name=Names.of(self._model).fresh(self._stem)) for _ in range(outputs)]
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=results, name=results[0].name)
        node.version = self._model.opset_imports.get(domain)
        infer_node(node)
        self.nodes.append(node)
        return results


def copy_annotations(new: _Annotated, old: _Annotated) -> None:
    """Give `new` the doc string and the metadata of `old`."""
    new.doc_string = old.doc_string
    new.metadata_props.update(old.metadata_props)


def inherit(new: Value, old: Value) -> None:
    """Give `new` the name and the annotations of `old`, whose place it takes."""
    new.name = old.name
    copy_annotations(new, old)
    if old.type is not None and new.type in (None, old.type):
        new.type = old.type
    elif old.type is not None and new.dtype is not None and old.type.denotation:
        new.type = ir.TensorType(new.dtype, denotation=old.type.denotation)
    if new.const_value is None or old.is_graph_output():
        new.shape = old.shape
    QUANTIZATION.set(new, QUANTIZATION.get(old))


def replace(model: ir.Model, old: Value, new: Value) -> None:
    """Let `new` take the name and the readers of `old`. Its own producer may read `old`, which is renamed."""
    inherit(new, old)
    old.name, old.shape = Names.of(model).fresh(name_of(old)), None
    for node, index in old.uses():
        if node.graph is not None:
            node.replace_input_with(index, new)
    outputs = old.graph.outputs if old.graph is not None and old.is_graph_output() else []
    for index in [index for index, each in enumerate(outputs) if each is old]:
        outputs[index] = new


def extract(model: ir.Model, nodes: Sequence[Node], largest_constant: float = float("inf")) -> ir.Model:
    """Copy topologically sorted nodes into a model of their own, with the same names.

    What they read from outside becomes its inputs, and what they hand on its outputs. A constant of over
    `largest_constant` elements becomes an input too.
    """
    inside, copies = set(nodes), dict[Value, Value]()
    for value in (value for node in nodes for value in operands(node)):
        if value not in copies and value.producer() not in inside:
            copies[value] = placeholder(value, name_of(value), largest_constant)
    sources, body, outputs = dict(copies), [], []
    for node in nodes:
        copies |= {value: Value(name=value.name, type=value.type) for value in node.outputs}
        arguments, results = [v and copies[v] for v in node.inputs], [copies[v] for v in node.outputs]
        body.append(Node(node.domain, node.op_type, arguments, node.attributes.values(), outputs=results))
        outputs += [
            copies[v] for v in node.outputs if v.is_graph_output() or not inside.issuperset(v.consumers())
        ]
    for value, copy in sources.items():
        INPUT_DIMS.set(copy, dims(value))
    part = ir.Model(
        graph_of(sources.values(), body, outputs, model.opset_imports), ir_version=model.ir_version
    )
    infer_model(part)
    return part


def placeholder(value: Value, name: str, largest_constant: float) -> Value:
    """A loose copy that declares the static sizes, and has the numbers of a constant that is small enough."""
    shape, tensor = dims(value), value.const_value if is_constant(value) else None
    declared = None if shape is None else ir.Shape([n if isinstance(n, int) else None for n in shape])
    kept = tensor if tensor is not None and tensor.size <= largest_constant else None
    return Value(name=name, type=value.type, shape=declared, const_value=kept)


def graph_of(
    placeholders: Collection[Value],
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    opsets: Mapping[str, int],
) -> ir.Graph:
    """The graph of loose nodes. Placeholders with numbers are its initializers, and the others its inputs."""
    inputs = [value for value in placeholders if value.const_value is None]
    weights = [value for value in placeholders if value.const_value is not None]
    return ir.Graph(inputs, outputs, nodes=nodes, initializers=weights, opset_imports=dict(opsets))


def remove_unused(nodes: Iterable[Node | None]) -> list[Node]:
    """Remove those of the nodes that nothing needs, and all that only they needed. Return what fed them."""
    pending, feeders = list(nodes), []
    while pending:
        node = pending.pop()
        if node is None or node.graph is None:
            continue
        if any(map(is_used, node.outputs)):
            feeders.append(node)
            continue
        for dying in (*(inner for body in subgraphs(node) for inner in walk(body)), node):
            inputs = operands(dying)
            for index in range(len(dying.inputs)):
                dying.replace_input_with(index, None)
            for value in inputs:
                if not value.is_initializer():
                    pending.append(value.producer())
                elif is_constant(value) and not is_used(value) and value.graph is not None:
                    value.graph.initializers.pop(value.name or "")
        for body in subgraphs(node):
            body.remove(list(body))  # so that work lists drop them
        node.graph.remove(node)
    return feeders
