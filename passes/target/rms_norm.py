"""RMSNorm in the one spelling that onnxruntime fuses, as it loads a model, into a single kernel."""

import numpy as np

from fuser import (
    Array,
    DataType,
    Node,
    Patch,
    Value,
    constant,
    is_constant,
    is_op,
    producer,
    require,
    rule,
    rule_pass,
    size_of,
    sole_user,
)

from ..common.norms import is_centred, is_over_last_axis, normalized


def respell_rms_norm(patch: Patch, x: Value, mean_square: Node, epsilon: Array) -> Value:
    """x * (1 / sqrt(mean(x * x) + epsilon)) = x / sqrt(mean(x ** 2) + epsilon) * ones"""
    require(x.dtype == DataType.FLOAT and epsilon.size == 1 and is_over_last_axis(mean_square))
    width = require(size_of(x, -1))
    is_scaled = _is_scale(sole_user(patch.root.outputs[0]), width)
    require(not (is_scaled and is_op(patch.root, "Div") and producer(mean_square.inputs[0], "Pow")))
    require(epsilon.ndim <= 1 and not is_centred(x))
    # A scale of ones would only be merged with a constant that follows.
    readers = (user for user in patch.root.successors() if is_op(user, "Mul", "Div", "Add", "Sub"))
    require(is_scaled or not any(is_constant(x) for user in readers for x in user.inputs))
    patch.choose("fuse")
    if not is_scaled and patch.supports("RMSNormalization", x.dtype):
        return patch.op("RMSNormalization", x, np.ones(width), axis=-1, epsilon=float(epsilon.item()))
    mean = patch.op("ReduceMean", patch.op("Pow", x, 2.0), axes=[-1])
    result = patch.op("Div", x, patch.op("Sqrt", patch.op("Add", mean, epsilon.item())))
    # The fusion needs a scale, even where the model's own has gone into the weights that follow.
    return result if is_scaled else patch.op("Mul", result, np.ones(width))


def _is_scale(node: Node | None, width: int) -> bool:
    factors = map(constant, node.inputs) if node and is_op(node, "Mul") else ()
    return any(each is not None and each.shape == (width,) for each in factors)


PASS = rule_pass(
    "rms-norm",
    "target",
    "Spell RMSNorm so that onnxruntime runs it as one kernel, unless that is slower.",
    [rule(spelling)(respell_rms_norm) for spelling in normalized("x")],
    targets=("onnx", "cpu", "cuda"),
)
