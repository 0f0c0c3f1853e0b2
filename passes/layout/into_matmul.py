"""Work that onnxruntime does faster inside a matrix product than in the operator that is made for it."""

from dataclasses import replace

import numpy as np

from fuser import (
    KEEP,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    argument,
    operand,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.layers import Layer
from ..common.products import left_product

_SHORTEST_SUM, _LONGEST_SUM = 64, 4096
_WIDENING = 16  # outputs for each input, from which copying the input is cheap beside a pass over the output


@rule(Op("ReduceSum|ReduceMean", "x", name="reduce"))
def sum_of_rows(patch: Patch, x: Value, reduce: Node) -> Value:
    """sum(x, axis=-2) = ones @ x"""
    count, rows, columns = require(rank(x)), require(size_of(x, -2)), require(size_of(x, -1))
    require(x.dtype == DataType.FLOAT and argument(reduce, "axes") in ([-2], [count - 2]))
    require(_SHORTEST_SUM <= rows <= _LONGEST_SUM and columns >= _SHORTEST_SUM)
    patch.choose(default=KEEP)
    sums = left_product(patch, np.full((1, rows), 1 / rows if reduce.op_type == "ReduceMean" else 1.0), x)
    return sums if argument(reduce, "keepdims") else patch.op("Squeeze", sums, axes=[count - 2])


@rule(Op("Add", Op("MatMul")))
def bias_as_a_row(patch: Patch) -> Value:
    """x @ W + b = [x, 1] @ [W; b]"""
    layer = require(Layer.ending_at(patch.root.outputs[0]))
    count = require(rank(layer.x))
    require(
        count > 2 and layer.outputs >= _WIDENING * layer.inputs and np.isfinite(layer.bias_or_zeros).all()
    )
    require(patch.opset >= 11 and patch.context.options.precision == "fp32")
    require(len(operand(layer.nodes[0], 1).uses()) == 1, "its weights are shared")
    patch.choose(default=KEEP)
    padded = patch.op("Pad", layer.x, [0] * (2 * count - 1) + [1], 1.0)
    weights = np.column_stack([layer.weights, require(layer.bias)])
    return replace(layer, weights=weights, bias=None).build(patch, padded)


PASS = rule_pass(
    "into-matmul",
    "layout",
    "Let a MatMul sum rows, or add a wide layer's bias, where that measures faster.",
    [sum_of_rows, bias_as_a_row],
)
