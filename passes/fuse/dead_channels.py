"""Removes channels that the weights prove to be unread or constant."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from fuser import (
    LINEAR,
    Array,
    Op,
    Patch,
    Value,
    constant,
    is_op,
    operand,
    operands,
    require,
    rule,
    rule_pass,
)

from ..common.activations import Activation
from ..common.channels import ChannelGroup
from ..common.layers import Layer
from ..common.nchwc import blocks, whole_blocks


@rule(Op("|".join(LINEAR)))
def drop_constant_channels(patch: Patch) -> dict[Value, Value]:
    """A channel whose weights are all zero is its bias, which can go into the biases that follow."""
    layer = require(Layer.starting_at(patch.root))
    require(layer.groups == 1 and _zero_rows(layer.weights).any())
    return _shrink(patch, ChannelGroup.around(layer.output, layer.outputs, layer.axis))


@rule(Op("|".join(LINEAR)))
def drop_unread_channels(patch: Patch) -> dict[Value, Value]:
    layer = require(Layer.of(patch.root))
    require(layer.groups == 1 and _zero_rows(layer.weights.swapaxes(0, 1)).any())
    return _shrink(patch, ChannelGroup.around(layer.x, layer.inputs, layer.axis))


def _shrink(patch: Patch, group: ChannelGroup) -> dict[Value, Value]:
    levels = _constant_levels(group)
    needed = np.zeros(group.count, bool)
    for reader in group.readers.values():
        level = levels(reader.x)
        foldable = level == 0 if reader.sees_border else np.isfinite(level)
        needed |= ~foldable & ~_zero_rows(reader.weights.swapaxes(0, 1))
    # A part of a block costs as much as a whole one, and would push the tensor out of the blocked layout.
    count = whole_blocks(max(int(needed.sum()), 1), max(blocks(patch)))
    require(count < group.count)
    kept = np.sort(np.argsort(~needed, kind="stable")[:count])
    readers = {}
    for output, reader in group.readers.items():
        dropped = np.where(np.isfinite(levels(reader.x)), levels(reader.x), 0)
        dropped[kept] = 0
        readers[output] = replace(reader, bias=reader.bias_or_zeros + reader.response(dropped))
    return group.rebuilt(patch, kept, readers)


def _zero_rows(weights: Array) -> Array:
    zero = weights.T[(0,) * (weights.ndim - 1)] == 0  # spares reading all of a dense layer
    zero[zero] = ~weights[zero].any(axis=tuple(range(1, weights.ndim)))
    return np.asarray(zero)


def _constant_levels(group: ChannelGroup) -> Callable[[Value], Array]:
    """For a tensor of the group, each channel's value where that is the same everywhere, and else NaN."""
    unknown = np.full(group.count, np.nan)

    @cache
    def levels(value: Value) -> Array:
        if (array := constant(value)) is not None:
            along = array.shape[group.axis] if array.ndim >= -group.axis else 1
            return np.broadcast_to(array.ravel(), group.count) if array.size == along else unknown
        if writer := group.writers.get(value):
            return np.where(_zero_rows(writer.weights), writer.bias_or_zeros, np.nan)
        node = group.steps[value]
        if layer := Layer.of(node):
            level = np.where(_zero_rows(layer.weights), 0, levels(layer.x))
            known = level == 0 if layer.sees_border else np.isfinite(level)
            return np.where(known, layer.bias_or_zeros + layer.response(np.where(known, level, 0)), np.nan)
        if (activation := Activation.ending_at(value)) and activation.x in (*group.steps, *group.writers):
            return activation.evaluate(levels(activation.x))
        if is_op(node, "Add", "Mul"):
            left, right = map(levels, operands(node))
            return left + right if node.op_type == "Add" else left * right
        if is_op(node, "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Upsample"):
            return levels(operand(node))
        return unknown

    return levels


PASS = rule_pass(
    "dead-channels",
    "fuse",
    "Remove channels that the weights prove to be constant or unread.",
    [drop_constant_channels, drop_unread_channels],
)
