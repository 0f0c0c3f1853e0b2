"""Passes that do the same with less arithmetic, on any target."""

from . import (
    activations,
    after_pooling,
    attention,
    before_upsampling,
    dead_channels,
    embeddings,
    fold_affine,
    hoist_strides,
    merge_layers,
    merge_projections,
    norms,
    select_rows,
    sink_transposes,
    skip_padding,
)

PASSES = [
    activations.PASS,
    norms.PASS,
    embeddings.PASS,
    attention.PASS,
    sink_transposes.PASS,
    fold_affine.PASS,
    before_upsampling.PASS,
    after_pooling.PASS,
    hoist_strides.PASS,
    merge_layers.PASS,
    dead_channels.PASS,
    merge_projections.PASS,
    select_rows.PASS,
    skip_padding.PASS,
]
