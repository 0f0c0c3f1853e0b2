"""Clip and Relu in a row."""

import math

import numpy as np

from fuser import Node, Op, Patch, Value, argument, is_op, require, rule, rule_pass

_UNBOUNDED = {"min": -math.inf, "max": math.inf}


def _bounds(node: Node) -> tuple[float, float]:
    if is_op(node, "Relu"):
        return 0, math.inf
    low, high = (np.ravel(argument(node, name, end)).item() for name, end in _UNBOUNDED.items())
    require(low <= high)
    return low, high


@rule(Op("Clip|Relu", Op("Clip|Relu", "x", name="first"), name="second"))
def merge_clips(patch: Patch, x: Value, first: Node, second: Node) -> Value:
    """clip(clip(x, a, b), c, d) = clip(x, clip(a, c, d), clip(b, c, d))"""
    floor, ceiling = _bounds(second)
    low, high = (min(max(bound, floor), ceiling) for bound in _bounds(first))
    if is_op(first, "Relu") and is_op(second, "Relu"):
        return patch.op("Relu", x)
    require(low != math.inf and high != -math.inf)

    def setting(bound: float) -> Value | float | None:
        if patch.opset < 11:
            return float(bound)
        return None if math.isinf(bound) else patch.constant(bound, require(x.dtype))

    return patch.op("Clip", x, min=setting(low), max=setting(high))


PASS = rule_pass("clip-chains", "simplify", "Merge Clip and Relu nodes in a row.", [merge_clips])
