"""Passes that write a provider's fused operators."""

from . import (
    attention,
    bias_activation,
    conv_activation,
    conv_hardsigmoid,
    gated_activation,
    rms_norm,
    rotary_embedding,
    rotate_half,
    skip_layer_norm,
    tied_weights,
    tiled_attention,
    winograd,
)

PASSES = [
    gated_activation.PASS,  # before bias-activation takes the Gelu of a GeGLU
    winograd.PASS,  # before the passes that write FusedConvs
    conv_hardsigmoid.PASS,
    bias_activation.PASS,
    conv_activation.PASS,
    attention.PASS,
    tiled_attention.PASS,  # for what MultiHeadAttention leaves
    skip_layer_norm.PASS,
    rms_norm.PASS,
    rotary_embedding.PASS,
    rotate_half.PASS,  # for what RotaryEmbedding leaves
    tied_weights.PASS,
]
