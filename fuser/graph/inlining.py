"""Replaces a call of a model's own function by its body, and an If by one of its branches."""

from itertools import zip_longest

import onnx_ir as ir
from onnx_ir import Model, Node

from fuser.graph.editing import inherit, remove_unused
from fuser.graph.names import Names
from fuser.graph.operators import MICROSOFT
from fuser.graph.queries import defined_values, graphs, name_of, walk
from fuser.graph.shapes import infer_model


def inline_functions(model: Model) -> int:
    """Inline every call that can be, and return their number."""
    chosen = {key: function for key, function in model.functions.items() if _can_inline(function, model)}
    pending = [node for node in walk(model.graph) if node.op_identifier() in chosen] if chosen else []
    for call in pending:
        body = _inline(model, call, chosen[call.op_identifier()])
        pending += [node for node in body if node.op_identifier() in chosen]
    if pending:
        _remove_uncalled(model)
        infer_model(model)
    return len(pending)


def inline_branch(node: Node, condition: bool) -> None:
    """Replace an If by the branch that it takes on this condition. Tensors keep their names."""
    graph, branch = node.graph, node.attributes["then_branch" if condition else "else_branch"].as_graph()
    assert graph is not None
    results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.remove(nodes)
    for value in weights:
        branch.initializers.pop(name_of(value))
        graph.register_initializer(value)
    for old, result in zip(node.outputs, results, strict=True):
        result.shape = result.shape if result.is_graph_input() else None
        inherit(new := ir.Value(), old)
        if old.name:
            nodes.append(Node("", "Identity", [result], outputs=[new], name=""))
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_before(node, nodes)
    remove_unused([node])


def _inline(model: Model, call: Node, function: ir.Function) -> list[Node]:
    """Put a copy of the body in the call's place, and return its nodes with those of their subgraphs."""
    body, names = function.graph.clone(), Names.of(model)
    nodes, results = list(walk(body)), list(body.outputs)
    for value in [value for graph in graphs(body) for value in defined_values(graph)]:
        value.name, value.shape = names.fresh(name_of(value)), None
    for formal, actual in zip_longest(body.inputs, call.inputs[: len(body.inputs)]):
        for node, index in formal.uses():
            node.replace_input_with(index, actual)
    for node in nodes:
        node.name = node.name and names.fresh(node.name)
        for name, reference in [item for item in node.attributes.items() if item[1].is_ref()]:
            del node.attributes[name]
            given = call.attributes.get(reference.ref_attr_name or "") or function.attributes.get(
                reference.ref_attr_name or ""
            )
            if given is not None and given.value is not None:
                node.attributes[name] = ir.Attr(name, given.type, given.value)
    body.outputs.clear()
    body.remove(top := list(body))
    assert call.graph is not None
    call.graph.insert_before(call, top)
    for old, new in zip(call.outputs, results, strict=False):
        if old.name:
            inherit(new, old)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    call.graph.remove(call, safe=True)
    for domain, version in function.opset_imports.items():
        model.opset_imports.setdefault(domain, version)
    return nodes


def _remove_uncalled(model: Model) -> None:
    bodies, called = [model.graph], set[ir.OperatorIdentifier]()
    for body in bodies:
        new = {node.op_identifier() for node in walk(body)} & model.functions.keys() - called
        bodies += [model.functions[key].graph for key in new]
        called |= new
    for key in model.functions.keys() - called:
        del model.functions[key]


def _can_inline(function: ir.Function, model: Model) -> bool:
    if function.domain in ("", MICROSOFT):  # the body is only a fallback for runtimes without the kernel
        return False
    computed = {value for value in function.outputs if value.producer() is not None}
    takes_graphs = any(
        attribute.is_ref() and attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
        for node in walk(function.graph)
        for attribute in node.attributes.values()
    )
    scopes = [model.opset_imports, *(other.opset_imports for other in model.functions.values())]
    same_opsets = all(
        scope.get(domain, version) == version
        for domain, version in function.opset_imports.items()
        for scope in (scopes[:1] if domain in model.opset_imports else scopes)
    )
    return same_opsets and not takes_graphs and len(computed) == len(function.outputs)
