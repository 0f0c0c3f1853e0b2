"""An embedding table that is stored a second time, transposed, as the weights of the output layer.

onnxruntime folds the Transpose as it loads the model. The pass comes last, since those that quantize
a layer need its weights as a constant. Until then, nothing is folded into either copy of a large table.
"""

import onnx_ir as ir

from fuser import Context, Model, Pass, Value, graphs, infer_model, inherit, name_of

from ..common.tied import transposes_of


def tie_weights(model: Model, context: Context) -> int:
    count = 0
    for graph in graphs(model.graph):
        for table in list(graph.initializers.values()):
            for weights in transposes_of(table):
                _derive(graph, weights, table)
                count += 1
    if count:
        infer_model(model)
    return count


def _derive(graph: ir.Graph, weights: Value, table: Value) -> None:
    transpose = ir.node("Transpose", [table], {"perm": [1, 0]})
    graph.initializers.pop(name_of(weights))
    inherit(transpose.outputs[0], weights)
    weights.replace_all_uses_with(transpose.outputs[0])
    graph.insert_before(graph[0], transpose)


PASS = Pass(
    "tied-weights",
    "target",
    "Store an embedding table and its transpose in the output layer once.",
    tie_weights,
    late=True,
)
