"""Weights so close to zero that many CPUs multiply by them a hundred times more slowly."""

import numpy as np

from fuser import (
    LINEAR,
    Array,
    DataType,
    Node,
    Op,
    Patch,
    Value,
    constant,
    operands,
    require,
    rule,
    rule_pass,
)

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_DWARFING = 2.0**-78  # beside such a weight, a denormal one is far below the rounding
_BLOCK = 2**16  # elements, so that a huge weight is never copied just to be looked at


def _has_negligible_denormals(weights: Array) -> bool:
    found, largest = False, 0.0
    for block in np.nditer(weights, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK):
        sizes = np.abs(block)
        found = found or bool(((sizes < _SMALLEST_NORMAL) & (sizes > 0)).any())
        largest = max(largest, float(sizes.max()))
    return found and largest >= _DWARFING


def _flushed(patch: Patch, value: Value) -> Value:
    weights = constant(value) if value.dtype == DataType.FLOAT else None
    if weights is None or value.meta.get("is_flushed"):
        return value
    if not _has_negligible_denormals(weights):
        value.meta["is_flushed"] = True
        return value
    return patch.constant(np.where(np.abs(weights) < _SMALLEST_NORMAL, np.float32(0), weights))


@rule(Op("|".join(LINEAR), name="layer"))
def flush_denormals(patch: Patch, layer: Node) -> Value:
    factors = operands(layer)[:2]
    flushed = [_flushed(patch, value) for value in factors]
    require(flushed != factors)
    return patch.like(layer, *flushed)


PASS = rule_pass(
    "denormals", "simplify", "Set denormal weights of linear layers to zero.", [flush_denormals], late=True
)
