"""Recognises the quarter turn in a rotary embedding: concat(-x[..., n:], x[..., :n])."""

import numpy as np

from fuser import Array, Node, Op, Value, argument, rank, require, size_of, slice_of

TURNED = Op("Concat", Op("Neg", Op("Slice", "x", name="upper")), Op("Slice", "x", name="lower"), name="turn")
_WIDEST = 256  # of a head


def turn_matrix(x: Value, upper: Node, lower: Node, turn: Node) -> Array:
    """The matrix that multiplies x to the same effect as a match of `TURNED`."""
    width, last = require(size_of(x, -1)), require(rank(x)) - 1
    require(len(turn.inputs) == 2 and argument(turn, "axis") in (-1, last) and width <= _WIDEST)
    identity = np.eye(width)
    return np.hstack([-identity[:, _columns(upper, width, last)], identity[:, _columns(lower, width, last)]])


def _columns(node: Node, width: int, last: int) -> range:
    """The positions that a Slice of the last axis alone takes."""
    require(argument(node, "axes") in ([-1], [last]))
    [start], [end], [step] = (argument(node, name, [1]) for name in ("starts", "ends", "steps"))
    return slice_of(width, start, end, step)
