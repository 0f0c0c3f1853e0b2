"""Nodes whose output is their input."""

import math

from fuser import (
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    argument,
    attributes,
    dims,
    is_op,
    is_random,
    operands,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.norms import is_part_of_norm
from ..common.reshaping import RESHAPES

_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Xor": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}
_NEUTRAL_BOUND = {"Max": -math.inf, "Min": math.inf}


def _same_shape(patch: Patch, x: Value) -> Value:
    require(require(dims(x)) == dims(patch.root.outputs[0]))
    return x


@rule(Op("Identity", "x"))
def drop_identity(patch: Patch, x: Value) -> Value:
    return x


@rule(Op("Dropout", "x", name="dropout"))
def drop_dropout(patch: Patch, x: Value, dropout: Node) -> Value:
    require(not is_random(dropout))
    return x


@rule(Op("Cast", "x", name="cast"))
def drop_cast(patch: Patch, x: Value, cast: Node) -> Value:
    require(x.dtype == argument(cast, "to"))
    return x


@rule(Op(f"{RESHAPES}|Expand|Tile", "x"))
def drop_reshape(patch: Patch, x: Value) -> Value:
    return _same_shape(patch, x)


@rule(Op("Slice", "x", name="cut"))
def drop_slice(patch: Patch, x: Value, cut: Node) -> Value:
    _same_shape(patch, x)
    require(all(step > 0 for step in argument(cut, "steps", ())))
    return x


@rule(Op("Pad", "x", name="pad"))
def drop_pad(patch: Patch, x: Value, pad: Node) -> Value:
    require(not any(require(argument(pad, "pads"))))
    return x


@rule(Op("MaxPool|AveragePool", "x", name="pool"))
def drop_pool(patch: Patch, x: Value, pool: Node) -> Value:
    require({*argument(pool, "kernel_shape"), *argument(pool, "strides", ())} == {1})
    require(not any(argument(pool, "pads", ())))
    return x


@rule(Op("Sum|Mean|Max|Min|Concat|Split", "x", name="node"))
def drop_single_operand(patch: Patch, x: Value, node: Node) -> Value:
    require(len(node.outputs if is_op(node, "Split") else node.inputs) == 1)
    return x


@rule(Op("Concat", name="concat"))
def drop_empty_parts(patch: Patch, concat: Node) -> Value:
    parts = [part for part in operands(concat) if size_of(part, argument(concat, "axis")) != 0]
    require(0 < len(parts) < len(concat.inputs))
    return patch.op("Concat", *parts, **attributes(concat))


@rule(Op("|".join([*_NEUTRAL, *_NEUTRAL_BOUND]), "x", Const("other"), name="node"))
def drop_neutral_operand(patch: Patch, x: Value, other: Array, node: Node) -> Value:
    """x + 0 = x * 1 = max(x, -inf) = x, unless the constant broadcasts x."""
    neutral = (_NEUTRAL | _NEUTRAL_BOUND)[node.op_type]
    require(other.size > 0 and other.flat[0] == neutral and (other == neutral).all())
    require(
        node.op_type != "Mul" or other.ndim != 1 or not is_part_of_norm(node)
    )  # a fusion needs that scale
    return x if other.ndim == 0 else _same_shape(patch, x)


@rule(Op("Where", Const("condition"), "chosen", "otherwise"))
def drop_decided_where(patch: Patch, condition: Array, chosen: Value, otherwise: Value) -> Value:
    require(condition.all() or not condition.any())
    return _same_shape(patch, chosen if condition.all() else otherwise)


@rule(Op("Neg|Not", Op("Neg|Not", "x", shared=True)))
def drop_double_negation(patch: Patch, x: Value) -> Value:
    return x


PASS = rule_pass(
    "no-ops",
    "simplify",
    "Remove nodes that change nothing.",
    [
        drop_identity,
        drop_dropout,
        drop_cast,
        drop_reshape,
        drop_slice,
        drop_pad,
        drop_pool,
        drop_single_operand,
        drop_empty_parts,
        drop_neutral_operand,
        drop_decided_where,
        drop_double_negation,
    ],
)
