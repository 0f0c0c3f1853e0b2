"""Passes that remove what exporters leave behind."""

from . import (
    cast_chains,
    clip_chains,
    common_subexpressions,
    constant_folding,
    constant_if,
    constant_nodes,
    dead_code,
    denormals,
    inline_functions,
    needless_expand,
    no_ops,
    pad_into_conv,
    reshape_chains,
    shape_arithmetic,
    slice_chains,
    transpose_chains,
)

PASSES = [
    inline_functions.PASS,
    shape_arithmetic.PASS,
    dead_code.PASS,
    constant_nodes.PASS,
    no_ops.PASS,
    constant_folding.PASS,
    constant_if.PASS,
    common_subexpressions.PASS,
    needless_expand.PASS,
    cast_chains.PASS,
    transpose_chains.PASS,
    reshape_chains.PASS,
    slice_chains.PASS,
    clip_chains.PASS,
    pad_into_conv.PASS,
    denormals.PASS,
]
