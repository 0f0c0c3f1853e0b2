"""An If whose condition is known, replaced by the branch that runs."""

from fuser import (
    Context,
    Model,
    Node,
    Pass,
    Value,
    guards_shape_conflict,
    infer_model,
    inherit,
    is_op,
    name_of,
    operand,
    remove_unused,
    scalar,
    walk,
)


def inline_known_branches(model: Model, context: Context) -> int:
    known = [node for node in walk(model.graph) if is_op(node, "If") and scalar(operand(node)) is not None]
    known = [node for node in known if not guards_shape_conflict(model, node)]
    for node in known:
        _inline(node, "then_branch" if scalar(operand(node)) else "else_branch")
    if known:
        infer_model(model)
    return len(known)


def _inline(node: Node, branch_name: str) -> None:
    graph, branch = node.graph, node.attributes[branch_name].as_graph()
    assert graph is not None
    results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.remove(nodes)
    for value in weights:
        branch.initializers.pop(name_of(value))
        graph.register_initializer(value)
    for old, result in zip(node.outputs, results, strict=True):
        result.shape = result.shape if result.is_graph_input() else None
        inherit(new := Value(), old)
        if old.name:
            nodes.append(Node("", "Identity", [result], outputs=[new], name=""))
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_before(node, nodes)
    remove_unused([node])


PASS = Pass("constant-if", "simplify", "Replace an If by the branch that always runs.", inline_known_branches)
