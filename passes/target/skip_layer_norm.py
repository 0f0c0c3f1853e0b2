"""A residual sum and the norm after it as one operator."""

from collections.abc import Sequence

from fuser import (
    KEEP,
    MICROSOFT,
    AnyOf,
    Array,
    Node,
    Op,
    Patch,
    Value,
    argument,
    dims,
    is_constant,
    is_private,
    is_used,
    operands,
    rank,
    require,
    rule,
    rule_pass,
    sole_user,
)

from ..common.biased import split_bias
from ..common.norms import is_over_last_axis, normalized

_SUM = Op("Add", "x", "skip", name="add", shared=True)


@rule(Op("LayerNormalization", _SUM, name="norm", axis=(-1, 2)))
def fuse_sum_and_norm(patch: Patch, x: Value, skip: Value, add: Node, norm: Node) -> dict[Value, Value]:
    """norm(x + bias + skip), and the sum itself where the next block needs it"""
    _, gamma, *beta = operands(norm)
    require(not any(map(is_used, norm.outputs[1:])))
    weights = gamma, beta[0] if beta else None
    return _fused(patch, "SkipLayerNormalization", x, skip, add, weights, argument(norm, "epsilon"))


@rule(Op("Mul", AnyOf(*normalized(_SUM)), "gamma"))
def fuse_sum_and_rms_norm(
    patch: Patch, x: Value, skip: Value, add: Node, gamma: Value, mean_square: Node, epsilon: Array
) -> dict[Value, Value]:
    """The same for RMSNorm"""
    require(is_over_last_axis(mean_square) and epsilon.size == 1 and epsilon.ndim <= 3)
    return _fused(patch, "SkipSimplifiedLayerNormalization", x, skip, add, (gamma,), float(epsilon.item()))


def _fused(
    patch: Patch,
    op_type: str,
    x: Value,
    skip: Value,
    add: Node,
    weights: Sequence[Value | None],
    epsilon: float,
) -> dict[Value, Value]:
    require(patch.supports(op_type, x.dtype, MICROSOFT) and x is not skip and epsilon >= 0)
    require(rank(x) == 3 and dims(x) == dims(skip))
    require(all(is_constant(each) and dims(each) == (dims(x) or ())[2:] for each in weights if each))
    [total] = add.outputs
    require(not total.is_graph_output() and all(user.graph is add.graph for user in total.consumers()))
    is_needed = not is_private(total, [patch.root, *patch.taken])
    bias = None
    if sole_user(x):
        x, numbers = split_bias(patch, x)
        bias = numbers if numbers.any() else None
    patch.take(add)
    outputs = patch.multi_op(
        op_type, x, skip, *weights, bias, outputs=4 if is_needed else 1, domain=MICROSOFT, epsilon=epsilon
    )
    patch.choose("fuse", default=KEEP)
    return {patch.root.outputs[0]: outputs[0]} | ({total: outputs[3]} if is_needed else {})


PASS = rule_pass(
    "skip-layer-norm",
    "target",
    "Write a residual sum and its LayerNorm or RMSNorm as one operator, where that is faster.",
    [fuse_sum_and_norm, fuse_sum_and_rms_norm],
    targets=("cpu",),
)
