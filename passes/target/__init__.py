"""Passes that write a provider's fused operators."""

from . import (
    attention,
    bias_activation,
    conv_activation,
    conv_hardsigmoid,
    gated_activation,
    skip_layer_norm,
    tied_weights,
)

PASSES = [
    gated_activation.PASS,  # before bias-activation takes the Gelu of a GeGLU
    conv_hardsigmoid.PASS,
    bias_activation.PASS,
    conv_activation.PASS,
    attention.PASS,
    skip_layer_norm.PASS,
    tied_weights.PASS,
]
