"""A residual sum and the LayerNorm after it as one operator."""

from fuser import (
    KEEP,
    MICROSOFT,
    Node,
    Op,
    Patch,
    Value,
    argument,
    dims,
    is_constant,
    is_used,
    operands,
    rank,
    require,
    rule,
    rule_pass,
    sole_user,
)

from ..common.biased import split_bias


@rule(Op("LayerNormalization", Op("Add", "x", "skip", name="add", shared=True), name="norm", axis=(-1, 2)))
def fuse_sum_and_norm(patch: Patch, x: Value, skip: Value, add: Node, norm: Node) -> dict[Value, Value]:
    """norm(x + bias + skip), and the sum itself where the next block needs it"""
    require(patch.supports("SkipLayerNormalization", x.dtype, MICROSOFT) and x is not skip)
    require(rank(x) == 3 and dims(x) == dims(skip))
    total, gamma, *beta = operands(norm)
    require(all(is_constant(each) and dims(each) == (dims(x) or ())[2:] for each in (gamma, *beta)))
    require(not any(map(is_used, norm.outputs[1:])))
    require(not total.is_graph_output() and all(user.graph is norm.graph for user in total.consumers()))
    bias = None
    if sole_user(x):
        x, numbers = split_bias(patch, x)
        bias = numbers if numbers.any() else None
    patch.take(add)
    outputs = patch.multi_op(
        "SkipLayerNormalization",
        *(x, skip, gamma, beta[0] if beta else None, bias),
        outputs=1 if sole_user(total) else 4,
        domain=MICROSOFT,
        epsilon=argument(norm, "epsilon"),
    )
    patch.choose("fuse", default=KEEP)
    return {norm.outputs[0]: outputs[0]} | ({total: outputs[3]} if len(outputs) > 1 else {})


PASS = rule_pass(
    "skip-layer-norm",
    "target",
    "Write a residual sum and its LayerNorm as SkipLayerNormalization, where that is faster.",
    [fuse_sum_and_norm],
    targets=("cpu",),
)
