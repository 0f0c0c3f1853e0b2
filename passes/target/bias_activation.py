"""A layer, its bias and its activation in as few nodes as the target has."""

from dataclasses import replace

import numpy as np

from fuser import (
    MICROSOFT,
    Array,
    Const,
    Node,
    Op,
    Patch,
    Value,
    attributes,
    is_op,
    require,
    rule,
    rule_pass,
)

from ..common.activations import ENDS, Activation
from ..common.affine import Affine
from ..common.biased import FLOATS, float_layer
from ..common.fused_gelu import ENDS as GELU_ENDS, fused_gelu, gelu_ending_at
from ..common.layers import EXACT_TYPES, Layer

_GEMM_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Elu", "Softplus")


@rule(Op("Add", Op("Conv|ConvTranspose|Gemm|MatMul", name="node"), Const("bias")))
def bias_into_layer(patch: Patch, node: Node, bias: Array) -> Value:
    """layer(x, W) + b = layer(x, W, b), where a MatMul of two matrices is a Gemm"""
    layer = require(Layer.of(float_layer(node), FLOATS))
    if layer.x.dtype in EXACT_TYPES:
        require(Affine.of(patch.root))
    else:  # the sum of two biases would be rounded to half
        require(layer.bias is None and not Activation.around(patch.root))
    if layer.op_type == "MatMul":
        require(layer.rank == 2 and not _gelu_takes_bias(patch))
        layer = replace(layer, op_type="Gemm")
    shift = Affine(layer.output, np.ones(()), bias.astype(np.float64), ())
    return layer.fold_output_affine(*shift.per_channel(layer.axis, layer.outputs, layer.rank)).build(patch)


def _gelu_takes_bias(patch: Patch) -> bool:
    total = patch.root.outputs[0]
    if not patch.supports("BiasGelu", total.dtype, MICROSOFT):
        return False
    found = (gelu_ending_at(user.outputs[0]) or Activation.around(user) for user in total.consumers())
    return any(each and each.kind == "Gelu" and each.x is total for each in found)


@rule(Op(ENDS))
def activation_into_gemm(patch: Patch) -> Value:
    found = require(Activation.ending_at(patch.root.outputs[0]))
    gemm = found.x.producer()
    require(is_op(gemm, "Gemm") and found.kind in _GEMM_ACTIVATIONS)
    require(patch.supports("FusedGemm", found.x.dtype, MICROSOFT))
    gemm = float_layer(gemm)
    patch.take(gemm, *found.nodes)
    settings = attributes(gemm) | {f"activation_{name}": number for name, number in found.settings.items()}
    fused = patch.op("FusedGemm", *gemm.inputs, domain=MICROSOFT, activation=found.kind, **settings)
    return fused


def bias_into_gelu(patch: Patch) -> Value:
    """gelu(matmul(x, W) + b) = BiasGelu(matmul(x, W), b), or FastGelu for the tanh form"""
    gelu = require(gelu_ending_at(patch.root.outputs[0]))
    require(patch.supports("BiasGelu", gelu.x.dtype, MICROSOFT))
    layer = require(Layer.ending_at(gelu.x, FLOATS))
    matmul, *add = layer.nodes
    float_layer(matmul)
    patch.take(*add, *gelu.nodes)
    if add:
        return fused_gelu(patch, gelu, matmul.outputs[0], patch.constant(layer.bias, gelu.x.dtype))
    require(len(gelu.nodes) > 1)  # the standard Gelu stays in the blocked layout, which FastGelu leaves
    return fused_gelu(patch, gelu, gelu.x)


PASS = rule_pass(
    "bias-activation",
    "target",
    "Move a bias into its Conv or Gemm, or write FusedGemm, BiasGelu and FastGelu where the target has them.",
    [
        bias_into_layer,
        activation_into_gemm,
        rule(Op(GELU_ENDS))(bias_into_gelu),
        rule(Op("Gelu|FastGelu", domain=MICROSOFT))(bias_into_gelu),
    ],
)
