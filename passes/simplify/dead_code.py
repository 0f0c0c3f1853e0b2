"""Nodes, optional outputs and weights that no result needs."""

from fuser import Context, Model, Pass, graphs, is_constant, is_op, is_used, name_of, remove_unused, walk

_SAME_WITHOUT_EXTRA_OUTPUTS = ("MaxPool", "Dropout", "LayerNormalization")


def remove_dead_code(model: Model, context: Context) -> int:
    # A node without outputs can only be there for its side effects.
    dead = [node for node in walk(model.graph) if node.outputs and not any(map(is_used, node.outputs))]
    remove_unused(dead)
    count = len(dead)
    for graph in graphs(model.graph):
        for node in graph:
            extra = node.outputs[1:]
            if extra and is_op(node, *_SAME_WITHOUT_EXTRA_OUTPUTS) and not any(map(is_used, extra)):
                node.resize_outputs(1)
                count += 1
        for value in [v for v in graph.initializers.values() if not is_used(v) and is_constant(v)]:
            graph.initializers.pop(name_of(value))
            count += 1
    return count


PASS = Pass("dead-code", "simplify", "Remove nodes and weights that no output needs.", remove_dead_code)
