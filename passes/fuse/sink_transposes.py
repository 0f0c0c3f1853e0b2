"""Transposes and Squeezes sink below the work that follows a layer, until they cancel or reach the end."""

from dataclasses import replace

import numpy as np

from fuser import (
    Array,
    Node,
    Op,
    Patch,
    Value,
    argument,
    dims,
    is_op,
    operand,
    operands,
    producer,
    rank,
    require,
    rule,
    rule_pass,
    sole_user,
)

from ..common import elementwise
from ..common.elementwise import Elementwise, aligned
from ..common.layers import Layer
from ..common.nchwc import follows_conv


@rule(Op(elementwise.OP_TYPES))
def sink_below_elementwise(patch: Patch) -> Value:
    """f(transpose(x), transpose(y)) = transpose(f(x, y)), and the same for Squeeze"""
    require(
        patch.root.op_type == "Mul" or any(producer(v, "Transpose", "Squeeze") for v in patch.root.inputs)
    )
    work = require(Elementwise.ending_in(patch.root))
    patch.take(*work.nodes)
    movers = _equal_movers(work.inputs, work.nodes)
    order, count = _axes(movers[0]), require(rank(operand(movers[0])))

    def moved_back(array: Array) -> Array:
        array = aligned(array, len(order))
        if movers[0].op_type == "Squeeze":
            return np.expand_dims(array, tuple(axis for axis in range(count) if axis not in order))
        return array.transpose(np.argsort(order).tolist())

    return patch.like(movers[0], work.build(patch, [operand(mover) for mover in movers], moved_back))


@rule(Op("Concat", name="concat"))
def sink_below_concat(patch: Patch, concat: Node) -> Value:
    movers = _equal_movers(operands(concat), (concat,))
    axis = _axes(movers[0])[argument(concat, "axis")]
    return patch.like(movers[0], patch.op("Concat", *map(operand, movers), axis=axis))


@rule(Op("Pad", "y", name="pad", axes=None))
def sink_below_pad(patch: Patch, y: Value, pad: Node) -> Value:
    (mover,) = _equal_movers([y], (pad,))
    pads = np.zeros((2, require(rank(operand(mover)))), np.int64)
    pads[:, _axes(mover)] = np.reshape(argument(pad, "pads"), (2, -1))
    return patch.like(mover, patch.like(pad, operand(mover), pads=pads.ravel().tolist()))


@rule(Op("ReduceMean|ReduceMax", "y", name="reduce"))
def sink_below_reduction(patch: Patch, y: Value, reduce: Node) -> Value:
    (mover,) = _equal_movers([y], (reduce,))
    order = _axes(mover)
    axes = sorted(order[axis] for axis in require(argument(reduce, "axes") or None))
    reduced = patch.like(reduce, operand(mover), axes=axes)
    if argument(reduce, "keepdims"):
        return patch.like(mover, reduced)
    rest = [axis for axis in order if axis not in axes]
    require(mover.op_type == "Transpose" and rest == sorted(rest))
    return reduced


@rule(Op("GlobalMaxPool|GlobalAveragePool", Op("Squeeze", "x", name="squeeze"), name="pool"))
def sink_below_global_pool(patch: Patch, x: Value, squeeze: Node, pool: Node) -> Value:
    require(_axes(squeeze)[:2] == [0, 1] and follows_conv(x))
    return patch.like(squeeze, patch.like(pool, x))


@rule(Op("MatMul|Gemm", Op("Flatten|Reshape", Op("Transpose", "x", name="transpose"), name="flatten")))
def transpose_into_weights(patch: Patch, x: Value, transpose: Node, flatten: Node) -> Value:
    """flatten(transpose(x)) @ W = flatten(x) @ W', with the rows of W in another order"""
    layer, order = require(Layer.of(patch.root)), _axes(transpose)
    sizes = [size for size in require(dims(x))[1:] if isinstance(size, int)]
    require(
        order[0] == 0
        and len(sizes) == len(order) - 1
        and rank(layer.x) == 2
        and np.prod(sizes) == layer.inputs
    )
    require(flatten.op_type == "Flatten" or 0 not in argument(flatten, "shape")[1:])
    source = np.arange(layer.inputs).reshape(1, *sizes).transpose(order).ravel()
    return replace(layer, weights=layer.weights[:, np.argsort(source)]).build(patch, patch.op("Flatten", x))


def _equal_movers(values: list[Value], users: tuple[Node, ...]) -> list[Node]:
    """The Transposes or Squeezes behind the values, if they are all alike and worth sinking."""
    movers = [require(producer(value, "Transpose", "Squeeze")) for value in values]
    first = movers[0]
    kinds = {(mover.op_type, rank(operand(mover)), *_axes(mover)) for mover in movers}
    require(len(kinds) == 1 and any(follows_conv(operand(mover)) for mover in movers))
    # A Squeeze is free, and so is a Transpose of a reduced tensor: there may well be more of them afterwards.
    is_free = first.op_type == "Squeeze" or is_op(users[-1], "ReduceMean", "ReduceMax")
    require(is_free or _saves_a_transpose(first, values, users))
    return movers


def _saves_a_transpose(transpose: Node, values: list[Value], users: tuple[Node, ...]) -> bool:
    """Whether the new one cancels at once, or an old one dies here or at the skip connection after."""
    after = sole_user(users[-1].outputs[0])
    if after and is_op(after, "Transpose") and _axes(after) == np.argsort(_axes(transpose)).tolist():
        return True
    dying = {*users, after if is_op(after, "Concat", *elementwise.BINARY) else None}
    return any(dying.issuperset(value.consumers()) and not value.is_graph_output() for value in values)


def _axes(mover: Node) -> list[int]:
    """For each axis of the output, the axis of the input that it is."""
    count = require(rank(operand(mover)))
    if mover.op_type == "Transpose":
        return list(argument(mover, "perm", range(count)[::-1]))
    dropped = {axis % count for axis in require(argument(mover, "axes") or None)}
    return [axis for axis in range(count) if axis not in dropped]


PASS = rule_pass(
    "sink-transposes",
    "fuse",
    "Sink the Transposes of channels-last models, and Squeezes, until they cancel or join the weights.",
    [
        sink_below_elementwise,
        sink_below_concat,
        sink_below_pad,
        sink_below_reduction,
        sink_below_global_pool,
        transpose_into_weights,
    ],
)
