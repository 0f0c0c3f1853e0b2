"""An embedding table that is stored a second time, transposed, as the weights of the output layer.

onnxruntime folds the Transpose as it loads the model. The pass comes last, since those that change or
quantize a layer need its weights as a constant.
"""

import numpy as np
import onnx_ir as ir

from fuser import (
    Context,
    Model,
    Pass,
    Value,
    constant,
    dims,
    graphs,
    infer_model,
    inherit,
    is_constant,
    is_op,
    name_of,
    rank,
    require,
)

_SMALLEST = 2**12  # elements; less is not worth a node


def tie_weights(model: Model, context: Context) -> int:
    count = 0
    for graph in graphs(model.graph):
        for table in list(filter(_is_table, graph.initializers.values())):
            for weights in [each for each in graph.initializers.values() if _is_transpose(each, table)]:
                _derive(graph, weights, table)
                count += 1
    if count:
        infer_model(model)
    return count


def _is_table(value: Value) -> bool:
    is_large = is_constant(value) and rank(value) == 2 and require(value.const_value).size >= _SMALLEST
    return is_large and _is_looked_up(value)


def _is_looked_up(value: Value) -> bool:
    return any(is_op(node, "Gather") and index == 0 for node, index in value.uses())


def _is_transpose(weights: Value, table: Value) -> bool:
    fits = (weights.dtype, dims(weights)) == (table.dtype, require(dims(table))[::-1])
    if not fits or not is_constant(weights) or weights.is_graph_output() or _is_looked_up(weights):
        return False
    columns, rows = require(constant(weights)), require(constant(table))
    return all(map(np.array_equal, columns, rows.T))  # line by line, to stop at the first difference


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
