"""Two casts in a row, where the first loses nothing."""

import numpy as np

from fuser import DataType, Node, Op, Patch, Value, attributes, require, rule, rule_pass

_SIGNIFICANT_BITS = {DataType.BFLOAT16: 8, DataType.FLOAT16: 11, DataType.FLOAT: 24, DataType.DOUBLE: 53}
_INTEGERS = {dtype for dtype in DataType if dtype.is_integer() and dtype.bitwidth >= 8}
_PLAIN = {DataType.BOOL, *_INTEGERS, *_SIGNIFICANT_BITS}


def _holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every number of one type is a number of the other."""
    if narrow in (wide, DataType.BOOL):
        return True
    if wide in _SIGNIFICANT_BITS:
        if narrow in _INTEGERS:
            return narrow.bitwidth <= _SIGNIFICANT_BITS[wide]
        return narrow.bitwidth < wide.bitwidth
    return {wide, narrow} <= _INTEGERS and np.can_cast(narrow.numpy(), wide.numpy())


@rule(Op("Cast", Op("Cast", "x", name="first", shared=True), name="second"))
def merge_casts(patch: Patch, x: Value, first: Node, second: Node) -> Value:
    source, middle, last = require(x.dtype), require(first.outputs[0].dtype), require(second.outputs[0].dtype)
    require({source, middle, last} <= _PLAIN and _holds(middle, source))
    if last == source:
        return x
    if source in _INTEGERS and middle not in _INTEGERS and last in _INTEGERS:
        require(_holds(last, source))  # integers wrap around, and floats don't
    patch.take(first)
    return patch.like(second, x)


@rule(Op("CastLike", "x", "model", name="cast"))
def name_the_type(patch: Patch, x: Value, model: Value, cast: Node) -> Value:
    return patch.op("Cast", x, to=int(require(model.dtype)), **attributes(cast))


PASS = rule_pass(
    "cast-chains", "simplify", "Merge casts where nothing is lost.", [merge_casts, name_the_type]
)
