"""Scales and shifts go into the weights beside them."""

from dataclasses import replace

import numpy as np

from fuser import (
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    argument,
    operand,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.affine import OP_TYPES, Affine
from ..common.layers import Layer, why_no_layer


@rule(Op(OP_TYPES))
def fold_into_layer_before(patch: Patch) -> Value:
    """scale * layer(x, W, b) + shift = layer(x, scale * W, scale * b + shift)"""
    affine = require(Affine.of(patch.root))
    layer = require(Layer.ending_at(affine.x), why_no_layer(affine.x.producer()))
    patch.take(*layer.nodes)
    return layer.fold_output_affine(*affine.per_channel(layer.axis, layer.outputs, layer.rank)).build(patch)


@rule(Op("Mul|Div", Op("Relu|LeakyRelu|PRelu", "y", name="relu"), Const("scale")))
def fold_scale_through_relu(patch: Patch, y: Value, relu: Node) -> Value:
    """scale * relu(layer(x)) = relu(scale * layer(x)), for a positive scale"""
    affine, layer = require(Affine.of(patch.root)), require(Layer.ending_at(y))
    patch.take(*layer.nodes)
    scale, shift = affine.per_channel(layer.axis, layer.outputs, layer.rank)
    require((scale > 0).all(), "the scale is not positive")
    return patch.like(relu, layer.fold_output_affine(scale, shift).build(patch))


@rule(Op(OP_TYPES))
def fold_into_layers_after(patch: Patch) -> dict[Value, Value]:
    """layer(scale * x + shift, W, b) = layer(x, W * scale, b + W @ shift), unless padding is shifted too"""
    layers = require(Layer.reading(patch.root.outputs[0]))
    return _fold_input(patch, require(Affine.ending_at(patch.root.outputs[0])), layers)


@rule(Op("Transpose", Op(OP_TYPES), name="transpose"))
def fold_through_transpose(patch: Patch, transpose: Node) -> dict[Value, Value]:
    """The same, for an input that is normalised while its channels are still last."""
    layers = require(Layer.reading(transpose.outputs[0]))
    affine = require(Affine.ending_at(operand(transpose)))
    perm = require(argument(transpose, "perm"))
    require(rank(affine.x) == len(perm))

    def moved(array: Array) -> Array:
        return array.reshape((1,) * (len(perm) - array.ndim) + array.shape).transpose(perm)

    patch.take(transpose)
    x = patch.like(transpose, affine.x)
    return _fold_input(patch, Affine(x, moved(affine.scale), moved(affine.shift), affine.nodes), layers)


def _fold_input(patch: Patch, affine: Affine, layers: list[Layer]) -> dict[Value, Value]:
    patch.take(*affine.nodes, *(node for layer in layers for node in layer.nodes))
    x = affine.x
    for layer in layers:
        require((rank(x) == layer.rank and size_of(x, layer.axis) == layer.inputs) or _is_uniform(affine))
    if affine.shift.any() and any(layer.sees_border for layer in layers):
        # Only the scale can go in: scale * (x + shift / scale). That pays if it saves a node.
        worth_it = len(affine.nodes) > 1 and (np.abs(affine.scale) > 1e-6).all()
        require(worth_it and (affine.scale != 1).any(), "the padding would be shifted too")
        x, affine = patch.op("Add", x, affine.shift / affine.scale), replace(affine, shift=np.zeros(()))
    return {
        layer.output: layer.fold_input_affine(
            *affine.per_channel(layer.axis, layer.inputs, layer.rank)
        ).build(patch, x)
        for layer in layers
    }


def _is_uniform(affine: Affine) -> bool:
    return affine.scale.ndim == affine.shift.ndim == 0


@rule(Op(OP_TYPES))
def shorten_chain(patch: Patch) -> Value:
    """Any run of scales and shifts is one Mul and one Add."""
    affine = require(Affine.ending_at(patch.root.outputs[0]))
    require(len(affine.nodes) > 1)
    patch.take(*affine.nodes)
    shorter = affine.build(patch, affine.x)
    require(len(patch.nodes) < len(affine.nodes))
    return shorter


PASS = rule_pass(
    "fold-affine",
    "fuse",
    "Fold BatchNorm and constant scales and shifts into the Conv, ConvTranspose, Gemm or MatMul beside them.",
    [
        fold_into_layer_before,
        fold_scale_through_relu,
        fold_into_layers_after,
        fold_through_transpose,
        shorten_chain,
    ],
)
