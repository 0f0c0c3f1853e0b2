"""Weights so close to zero that many CPUs multiply by them a hundred times more slowly."""

from dataclasses import replace

import numpy as np

from fuser import (
    LINEAR,
    DataType,
    Op,
    Patch,
    Value,
    count_denormals,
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
    """Zero the denormal weights that a larger weight or bias, or the sum of a later layer, dwarfs."""
    layer = require(Layer.starting_at(patch.root, (DataType.FLOAT,)))
    require(count_denormals(require(operand(patch.root, 1).const_value)) > 0)
    sizes = np.abs(layer.weights)
    largest = sizes.max(tuple(range(1, sizes.ndim)), keepdims=True)
    is_dwarfed = np.maximum(largest, np.abs(layer.bias_or_zeros).reshape(largest.shape)) >= _DWARFING
    negligible = (sizes < _SMALLEST_NORMAL) & (sizes > 0) & (is_dwarfed | _only_feeds_sums(layer.output))
    require(negligible.any(), "an output has only denormal weights")
    patch.take(*layer.nodes)
    return {layer.output: replace(layer, weights=np.where(negligible, 0, layer.weights)).build(patch)}


PASS = rule_pass(
    "denormals", "simplify", "Set denormal weights of linear layers to zero.", [flush_denormals], late=True
)
