"""A one-hot vector times a matrix is a row of the matrix."""

import numpy as np

from fuser import (
    Array,
    Const,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    argument,
    constant,
    is_constant,
    operand,
    producer,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common import elementwise
from ..common.elementwise import Elementwise
from ..common.layers import EXACT_TYPES, Layer
from ..common.tied import transposes_of

_LARGEST_TABLE = 1 << 22  # elements


@rule(Op("MatMul", Op("Cast", Op("Equal", "ids", Const("classes"))), name="matmul"))
def comparison_as_gather(patch: Patch, ids: Value, classes: Array, matmul: Node) -> Value:
    """(ids[..., None] == 0..n) @ W = W[ids], and zeros for an id out of range"""
    rows = _rows(matmul)
    require(
        size_of(ids, -1) == 1 and classes.ndim <= require(rank(ids)) and classes.shape[-1:] == (len(rows),)
    )
    require(np.array_equal(classes.ravel(), np.arange(len(rows))), "the classes are not 0, 1, 2...")
    table = np.vstack([rows, np.zeros_like(rows[:1])])
    return _look_up(patch, table, patch.op("Squeeze", ids, axes=[-1]), lowest=-1, highest=len(rows))


@rule(Op("MatMul", Op("OneHot", "ids", name="hot"), name="matmul"))
def one_hot_as_gather(patch: Patch, ids: Value, hot: Node, matmul: Node) -> Value:
    """onehot(ids) @ W, where a negative id counts from the end and one out of range matches nothing"""
    rows, (off, on) = _rows(matmul), argument(hot, "values")
    require(argument(hot, "axis") in (-1, rank(ids)) and rows.size < _LARGEST_TABLE and bool(rank(ids)))
    nothing = off * rows.sum(axis=0, keepdims=True, dtype=np.float64)
    hits = nothing + (on - off) * rows
    return _look_up(patch, np.vstack([hits, nothing, hits]), ids, lowest=-len(rows) - 1, highest=len(rows))


def _rows(matmul: Node) -> Array:
    rows = require(Layer.of(matmul), "the matrix is not constant").weights.T
    require(np.isfinite(rows).all())
    return rows


def _look_up(patch: Patch, table: Array, ids: Value, lowest: int, highest: int) -> Value:
    is_integer = ids.dtype is not None and ids.dtype.is_integer() and ids.dtype != DataType.UINT64
    require(is_integer, "the ids are not integers")
    index = patch.op("Clip", patch.op("Cast", ids, to=DataType.INT64), lowest, highest)
    return patch.op("Gather", patch.constant(table, patch.root.outputs[0].dtype), index)


@rule(Op(elementwise.OP_TYPES))
def work_on_the_table(patch: Patch) -> Value:
    """f(table[ids]) = f(table)[ids], which folds to a constant"""
    require(any(producer(value, "Gather") for value in patch.root.inputs) or patch.root.op_type == "Mul")
    work = require(Elementwise.ending_in(patch.root))
    gather = require(producer(work.inputs[0], "Gather"))
    table = operand(gather)
    require(
        len(work.inputs) == 1 and is_constant(table) and rank(table) == 2 and argument(gather, "axis") == 0
    )
    require(
        table.dtype in EXACT_TYPES
        and len(table.uses()) == 1
        and require(constant(table)).size < _LARGEST_TABLE
    )
    require(not transposes_of(table), "the table is also the weights of a layer")
    patch.take(*work.nodes, gather)

    def along_rows(array: Array) -> Array | None:
        return array.ravel() if array.size == array.shape[-1] else None

    require(rank(work.inputs[0]) is not None and rank(work.inputs[0]) == rank(patch.root.outputs[0]))
    return patch.like(gather, work.build(patch, [table], along_rows))


PASS = rule_pass(
    "embeddings",
    "fuse",
    "Turn a one-hot MatMul into a Gather, and fold the elementwise work after a Gather into its table.",
    [comparison_as_gather, one_hot_as_gather, work_on_the_table],
)
