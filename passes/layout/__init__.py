"""Passes that keep tensors in onnxruntime's channel-blocked layout (NCHWc)."""

from . import (
    conv1d,
    conv_transpose,
    dense_as_conv,
    depthwise_affine,
    equal_sizes,
    into_matmul,
    pad_channels,
    prelu,
    short_softmax,
    skip_connections,
    space_to_depth,
    spellings,
    split_convs,
    squeeze_excite,
    stray_activations,
    thin_convs,
    upsampled_conv,
    widen_groups,
)

PASSES = [
    short_softmax.PASS,
    depthwise_affine.PASS,
    spellings.PASS,
    conv1d.PASS,
    conv_transpose.PASS,
    space_to_depth.PASS,  # before split-convs takes its Concat apart
    split_convs.PASS,
    upsampled_conv.PASS,
    prelu.PASS,
    squeeze_excite.PASS,
    stray_activations.PASS,
    widen_groups.PASS,
    thin_convs.PASS,  # before pad-channels fills their blocks with zeros
    pad_channels.PASS,
    dense_as_conv.PASS,
    into_matmul.PASS,
    skip_connections.PASS,
    equal_sizes.PASS,
]
