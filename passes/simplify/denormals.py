"""Weights so close to zero that many CPUs multiply by them a hundred times more slowly."""

from dataclasses import replace

import numpy as np

from fuser import (
    LINEAR,
    Array,
    DataType,
    Op,
    Patch,
    Refusal,
    Value,
    constant,
    is_op,
    operand,
    require,
    rule,
    rule_pass,
)

from ..common.elementwise import UNARY
from ..common.layers import Layer
from ..common.nchwc import POOLS

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_DWARFING = 2.0**-78  # beside such a weight, a denormal one is far below the rounding
_GENTLE = (
    "Add",
    "Sub",
    "Mul",
    "BatchNormalization",
    "ReduceMean",
    "Concat",
    "Resize",
    "Reshape",
    "Transpose",
)
_FARTHEST = 64  # tensors
_BLOCK = 2**16  # elements, so that a huge weight is never copied just to be looked at


def _has_denormals(weights: Array) -> bool:
    blocks = np.nditer(weights, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK)
    return any(((sizes < _SMALLEST_NORMAL) & (sizes > 0)).any() for sizes in map(np.abs, blocks))


def _only_feeds_sums(start: Value) -> bool:
    """Whether the value ends in dense layers, with nothing on the way that tells a tiny number from 0."""
    values = [start]
    for value in values:
        for node in value.consumers():
            if (layer := Layer.of(node)) and not layer.is_depthwise:
                continue
            if not (layer or is_op(node, *UNARY, *POOLS, *_GENTLE)) or len(values) > _FARTHEST:
                return False
            values += [each for each in node.outputs if each not in values]
    return not any(value.is_graph_output() for value in values)


@rule(Op("|".join(LINEAR)))
def flush_denormals(patch: Patch) -> dict[Value, Value]:
    """Only where a larger weight or bias of the same output, or the sum of a later layer, dwarfs them."""
    stored = operand(patch.root, 1)
    require(stored.dtype == DataType.FLOAT and not stored.meta.get("is_flushed"))
    layer = require(Layer.starting_at(patch.root))
    if not _has_denormals(require(constant(stored))):
        stored.meta["is_flushed"] = True
        raise Refusal
    sizes = np.abs(layer.weights)
    largest = sizes.max(tuple(range(1, sizes.ndim)), keepdims=True)
    is_dwarfed = np.maximum(largest, np.abs(layer.offsets).reshape(largest.shape)) >= _DWARFING
    negligible = (sizes < _SMALLEST_NORMAL) & (sizes > 0) & (is_dwarfed | _only_feeds_sums(layer.output))
    require(negligible.any(), "an output has only denormal weights")
    patch.take(*layer.nodes)
    return {layer.output: replace(layer, weights=np.where(negligible, 0, layer.weights)).build(patch)}


PASS = rule_pass(
    "denormals", "simplify", "Set denormal weights of linear layers to zero.", [flush_denormals], late=True
)
