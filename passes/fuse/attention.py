"""Attention in its plainest standard form: one scale, an additive mask, and no copies of grouped keys."""

from dataclasses import replace

import numpy as np

from fuser import (
    AnyOf,
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    argument,
    constant,
    dims,
    is_constant,
    is_op,
    operand,
    operands,
    optional_operand,
    producer,
    rank,
    require,
    rule,
    rule_pass,
    scalar,
    size_of,
    sole_user,
)

from ..common.attention import SWAP_LAST, Attention, Heads, is_scaled_product
from ..common.layers import EXACT_TYPES, Layer

_LARGEST_SCORE = 1e22  # that a fill must absorb in rounding, for a fully masked row to stay uniform


@rule(Op("Reshape", Op("Transpose", Op("Reshape", "x", name="flat"), perm=[0, 2, 1]), name="back"))
def transpose_batched(patch: Patch, x: Value, flat: Node, back: Node) -> Value:
    """reshape(transpose(reshape(x, [-1, m, n])), [..., n, m]) = transpose(x), as Dynamo spells K^T"""
    require(rank(x) == 4)
    *batch, rows, columns = require(dims(x))
    require(require(dims(flat.outputs[0]))[1:] == (rows, columns))
    require(dims(back.outputs[0]) == (*batch, columns, rows))
    return patch.op("Transpose", x, perm=list(SWAP_LAST))


_FILLED = AnyOf(
    Op("Where", "condition", Const("fill"), "scores", name="where"),
    Op("Where", "condition", "scores", Const("fill"), name="where"),
)


@rule(Op("Softmax", _FILLED, name="softmax"))
def add_mask(patch: Patch, condition: Value, scores: Value, where: Node, softmax: Node) -> Value:
    """where(mask, -inf, scores) = scores + where(mask, -inf, 0), whose slow Where is only the mask's size"""
    require(scores.dtype in EXACT_TYPES and is_scaled_product(scores))
    require(rank(scores) == rank(condition) == 4 and size_of(condition, 1) == 1 != size_of(scores, 1))
    [fill] = (each for each in operands(where)[1:] if each is not scores)
    spacing = require(scalar(fill)) * float(np.finfo(require(scores.dtype).numpy()).eps)
    require(spacing / 8 <= -_LARGEST_SCORE, "the fill is not low enough to add")
    zero = patch.constant(0, scores.dtype)
    bias = patch.op("Where", *(zero if each is scores else each for each in operands(where)))
    return patch.like(softmax, patch.op("Add", scores, bias))


@rule(Op("Where", Op("Slice", "mask", name="cut"), Const("kept"), Const("hidden"), name="where"))
def fill_mask_once(patch: Patch, mask: Value, cut: Node, kept: Array, hidden: Array, where: Node) -> Value:
    """where(slice(mask), a, b) = slice(where(mask, a, b)), so that the layers of a decoder share the Where"""
    require(kept.size == hidden.size == 1 and rank(mask) == rank(where.outputs[0]) == 4)
    ends = require(optional_operand(cut, 2))
    require(len(mask.consumers()) > 1 and argument(cut, "starts") == [0] and dims(ends) == (1,))
    require(not is_constant(ends))  # a fixed part may be far smaller than the whole
    require(not is_constant(mask) and is_op(sole_user(where.outputs[0]), "Add"))
    return patch.like(cut, patch.like(where, mask))


@rule(Op("MatMul", Op("Softmax|Where"), name="mix"))
def simplify_attention(patch: Patch, mix: Node) -> Value:
    """Scales go to the queries, a NaN guard to the result, and a group of heads into the rows of one."""
    found = Attention.ending_at(mix.outputs[0])
    patch.take(*found.nodes)
    query, key, value = found.query, found.key, found.value
    require(query.source.dtype in EXACT_TYPES)  # in a half type, the place of a scale decides what overflows
    folded = _fold_scale(patch, query.source, found.scale) if found.scale != 1 else None
    require(folded or found.guarded or found.scale != query.scale or key.repeats * value.repeats > 1)

    q = replace(query, source=folded or query.source).build(patch)
    scores = _grouped_matmul(patch, q, key.build(patch, SWAP_LAST), key, q, 1 if folded else found.scale)
    for bias in found.biases:
        scores = patch.op("Add", scores, bias)
    result = _grouped_matmul(patch, patch.op("Softmax", scores, axis=3), value.build(patch), value, q)
    may_mask_a_row = len(found.biases) > 1 or not all(map(_is_finite, found.biases))
    return found.guard(patch, result) if may_mask_a_row else result


def _fold_scale(patch: Patch, x: Value, scale: float) -> Value | None:
    """scale * x, if a layer whose weights can take the scale computes x and nothing else needs it."""
    if not (user := sole_user(x)) or not all(map(sole_user, user.outputs)) or x.graph is not patch.root.graph:
        return None
    if node := producer(x, "Reshape", "Transpose"):
        inner = _fold_scale(patch, operand(node), scale)
        return inner and patch.like(node, inner)
    layer = Layer.ending_at(x)
    if layer is None or sole_user(operand(layer.nodes[0], 1)) is None:
        return None
    return layer.fold_output_affine(np.full(layer.outputs, scale), np.zeros(layer.outputs)).build(patch)


def _grouped_matmul(patch: Patch, x: Value, y: Value, heads: Heads, q: Value, scale: float = 1) -> Value:
    """scale * x @ repeat(y), with the heads of x that share one of y stacked as its rows"""

    def product(rows: Value) -> Value:  # onnxruntime fuses a scale that comes right before the MatMul
        return patch.op("MatMul", rows if scale == 1 else patch.op("Mul", rows, scale), y)

    if heads.repeats == 1:
        return product(x)
    groups = heads.static(1)
    require(size_of(x, 1) == groups * heads.repeats, "its heads may broadcast")
    # A size of -1 fails on an empty batch, and onnxruntime would turn a Concat of sizes into just that.
    # Unlike those of x, the sizes of q are the same in all layers, which then share the arithmetic.
    shape = patch.op("Shape", q if require(dims(q))[2] == require(dims(x))[2] else x)
    stacked, unstacked = (
        patch.op("Add", patch.op("Mul", shape, [0, 0, rows, 0]), [0, count, 0, 0])
        for count, rows in ((groups, heads.repeats), (groups * heads.repeats, 1))
    )
    return patch.op("Reshape", product(patch.op("Reshape", x, stacked)), unstacked)


def _is_finite(bias: Value) -> bool:
    """Whether the bias only picks among finite constants."""
    if (numbers := constant(bias)) is not None:
        return bool(np.isfinite(numbers).all())
    if node := producer(bias, "Where"):
        return all(map(_is_finite, operands(node)[1:]))
    node = producer(bias, "Expand", "Gather", "Reshape", "Slice", "Transpose", "Unsqueeze")
    return node is not None and _is_finite(operand(node))


PASS = rule_pass(
    "plain-attention",
    "fuse",
    "Give attention one scale and an additive mask, and drop needless NaN guards and copies of grouped keys.",
    [transpose_batched, add_mask, fill_mask_once, simplify_attention],
)
