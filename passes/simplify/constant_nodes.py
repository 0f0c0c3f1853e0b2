"""Constant nodes, as the initializers that runtimes and tools expect weights to be."""

from fuser import Context, Model, Pass, Value, dims, graphs, inherit, is_constant, is_op, set_dims


def lift_constants(model: Model, context: Context) -> int:
    count = 0
    for graph in graphs(model.graph):
        for node in [node for node in graph if is_op(node, "Constant")]:
            old = node.outputs[0]
            if not is_constant(old) or old.is_graph_output():
                continue
            inherit(new := Value(const_value=old.const_value), old)
            set_dims(new, dims(old))
            old.replace_all_uses_with(new)
            graph.remove(node)
            graph.register_initializer(new)
            count += 1
    return count


PASS = Pass("constant-nodes", "simplify", "Turn Constant nodes into initializers.", lift_constants)
