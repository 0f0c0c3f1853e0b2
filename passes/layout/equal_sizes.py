"""Declares the shapes of added NCHWc tensors, which onnxruntime keeps blocked only if it knows them equal.

Its own inference loses track of dynamic sizes at a stride, but it trusts the names that a model declares.
"""

import onnx_ir as ir

from fuser import Context, Pass, declare, dims, is_constant, is_op, operands

from ..common.nchwc import channels_of, follows_conv


def declare_equal_sizes(model: ir.Model, _: Context) -> int:
    count = 0
    for node in model.graph:
        values = operands(node) if is_op(node, "Add", "Sum", "Mul") else []
        if len(values) < 2 or any(map(is_constant, values)) or len(set(map(dims, values))) > 1:
            continue
        if channels_of(values[0]) and all(map(follows_conv, values)):
            count += sum(map(declare, values))
    return count


PASS = Pass(
    "equal-sizes",
    "layout",
    "Declare which dynamic sizes are equal, so that onnxruntime fuses residual sums into Convs.",
    declare_equal_sizes,
    late=True,
)
