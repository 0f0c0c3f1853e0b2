"""Linear layers in a row or side by side become one, where that is less arithmetic."""

import math
from dataclasses import replace

import numpy as np

from fuser import LINEAR, Node, Op, Patch, Value, argument, operands, require, rule, rule_pass

from ..common.layers import Layer


@rule(Op("|".join(LINEAR)))
def merge_consecutive(patch: Patch) -> dict[Value, Value]:
    """second(first(x)) = (second . first)(x), where one of the two is pointwise"""
    second = require(Layer.starting_at(patch.root))
    first = require(Layer.ending_at(second.x))
    require(first.axis == second.axis and first.outputs == second.inputs)
    patch.take(*first.nodes, *second.nodes)
    require(
        np.isfinite(first.bias_or_zeros).all()
        and np.isfinite(first.weights).all()
        and np.isfinite(second.weights).all()
    )
    if second.is_pointwise and second.is_depthwise:
        return {
            second.output: first.fold_output_affine(second.weights.ravel(), second.bias_or_zeros).build(patch)
        }
    if first.is_pointwise and first.is_depthwise:
        return {
            second.output: second.fold_input_affine(first.weights.ravel(), first.bias_or_zeros).build(
                patch, first.x
            )
        }
    require(first.groups == second.groups == 1 and "ConvTranspose" not in (first.op_type, second.op_type))
    require(first.is_pointwise or second.is_pointwise)
    require(
        not (second.sees_border and first.bias_or_zeros.any()), "the padding would get the first bias too"
    )
    spatial = first if second.is_pointwise else second
    merged_size = second.outputs * first.inputs * math.prod(spatial.kernel)
    require(merged_size < first.weights.size + second.weights.size, "one layer would be more work than two")
    for layer in (first, second):
        layer.require_own_weights()
    if spatial is first:
        weights = np.tensordot(
            second.weights.reshape(second.outputs, -1).astype(np.float64), first.weights, 1
        )
    else:
        matrix = first.weights.reshape(first.outputs, -1).astype(np.float64)
        weights = np.moveaxis(np.tensordot(second.weights, matrix, (1, 0)), -1, 1)
    merged = replace(
        spatial, weights=weights, bias=second.bias_or_zeros + second.shift_as_bias(first.bias_or_zeros)
    )
    return {second.output: merged.build(patch, first.x)}


@rule(Op("Add", "left", "right"))
def merge_summed(patch: Patch, left: Value, right: Value) -> Value:
    """layer(x, V) + layer(x, W) = layer(x, V + W), and x itself is a layer too"""
    wide = require(Layer.ending_at(left))
    # In low precision, ones on the diagonal would leave the small weights around them too few digits.
    is_skip = right is wide.x and patch.context.options.precision == "fp32"
    narrow = _identity_like(wide) if is_skip else require(Layer.ending_at(right))
    require(narrow.x is wide.x and narrow.op_type == wide.op_type != "ConvTranspose")
    require((narrow.groups, narrow.outputs, narrow.strides) == (wide.groups, wide.outputs, wide.strides))
    patch.take(*wide.nodes, *narrow.nodes)
    weights = wide.weights.astype(np.float64)
    weights[:, :, *_window_within(narrow, wide)] += narrow.weights
    return replace(wide, weights=weights, bias=wide.bias_or_zeros + narrow.bias_or_zeros).build(patch)


def _identity_like(layer: Layer) -> Layer:
    require(layer.inputs == layer.outputs and bool(layer.kernel) and set(layer.strides) == {1})
    per_group = layer.outputs // layer.groups
    weights = np.tile(np.eye(per_group), (layer.groups, 1)).reshape(-1, per_group, *[1] * len(layer.kernel))
    return Layer(layer.op_type, layer.x, weights, groups=layer.groups)


def _window_within(narrow: Layer, wide: Layer) -> list[slice]:
    """Where the narrow kernel lies in the wide one, given that both outputs line up."""
    inner, outer, count = require(narrow.pads), require(wide.pads), len(wide.kernel)
    window = []
    for axis, (small, large) in enumerate(zip(narrow.kernel, wide.kernel, strict=True)):
        step = wide.dilations[axis]
        before, after = outer[axis] - inner[axis], outer[axis + count] - inner[axis + count]
        fits = min(before, after) >= 0 and before % step == 0 and before + after == (large - small) * step
        require(fits and (small == 1 or narrow.dilations[axis] == step), "the kernels do not line up")
        window.append(slice(before // step, before // step + small))
    return window


@rule(Op("Concat", name="concat"))
def merge_concatenated(patch: Patch, concat: Node) -> Value:
    """concat(layer(x, V), layer(x, W)) = layer(x, concat(V, W))"""
    layers = [require(Layer.ending_at(part)) for part in operands(concat)]
    first = layers[0]
    require(len(layers) > 1 and all(first.is_parallel_to(layer) for layer in layers))
    require(argument(concat, "axis") in (first.axis, first.axis + require(first.rank)))
    patch.take(*(node for layer in layers for node in layer.nodes))
    return Layer.stacked(layers).build(patch)


PASS = rule_pass(
    "merge-layers",
    "fuse",
    "Merge linear layers that follow each other, are summed or are concatenated.",
    [merge_consecutive, merge_summed, merge_concatenated],
)
