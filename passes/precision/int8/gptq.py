"""Rounds a layer's weights to bytes so that its answers, rather than its weights, change least."""

from dataclasses import dataclass, replace

import numpy as np

from fuser import Array

from ...common.layers import Layer
from .calibration import Moments

SAFE_LIMIT, FULL_LIMIT = 64, 127
"""Without VNNI, two products of a byte and a weight are added in 16 bits: 2 * 255 * 64 just fits."""
_LARGEST_BIAS = 1 << 30
_DAMPING = 0.01
_BLOCK = 64


@dataclass(frozen=True)
class Rounded:
    """For an input that counts in steps, output o is `scale[o] * (weights[o] . steps) + bias[o]`."""

    weights: Array
    scale: Array
    bias: Array


def round_layer(
    layer: Layer, steps: Array, limit: int, moments: Moments | None = None, shift: Array | None = None
) -> Rounded:
    """The layer for the input `(x - shift) / steps`, both being given for each channel."""
    shift = np.zeros_like(steps) if shift is None else shift
    layer = replace(layer.with_input_scale(steps), bias=layer.bias_or_zeros + layer.response(shift))
    exact = layer.weights.reshape(layer.groups, layer.outputs // layer.groups, -1)
    bias = layer.bias_or_zeros.reshape(layer.groups, -1)
    scale = np.maximum(np.abs(exact).max(-1) / limit, np.abs(bias) / _LARGEST_BIAS)
    scale[scale < np.finfo(np.float32).tiny] = 1.0
    wanted = exact / scale[..., None]
    weights = np.rint(wanted)
    if moments and moments.rows:
        steps, shift = (
            np.repeat(v, np.prod(layer.kernel, dtype=int)).reshape(layer.groups, -1) for v in (steps, shift)
        )
        if (covariance := moments.covariance) is not None:
            weights = _compensated(wanted, covariance / steps[:, :, None] / steps[:, None], limit)
        bias = bias + scale * np.einsum("goi,gi->go", wanted - weights, (moments.mean - shift) / steps)
    return Rounded(weights.reshape(layer.weights.shape).astype(np.int8), scale.ravel(), bias.ravel())


def _compensated(wanted: Array, covariance: Array, limit: int) -> Array:
    """Round one input's weights at a time, and let correlated inputs make up for the error.

    This is GPTQ (Frantar et al., arXiv 2210.17323) in the form that needs no inverse: with the covariance
    as U D U' for a unit upper triangle U, column k is rounded after adding the earlier errors times U[:, k].
    """
    width = wanted.shape[-1]
    variances = np.abs(np.einsum("gii->gi", covariance))
    damping = _DAMPING * (variances + variances.mean(1, keepdims=True)) + 1e-12
    try:
        factor = np.linalg.cholesky((covariance + damping[:, None] * np.eye(width))[:, ::-1, ::-1])[
            :, ::-1, ::-1
        ]
    except np.linalg.LinAlgError:  # rounding error outweighs the variance of a nearly constant input
        return np.rint(wanted)
    feedback = np.ascontiguousarray(
        (factor / np.einsum("gii->gi", factor)[:, None]).swapaxes(1, 2), np.float32
    )
    columns = np.ascontiguousarray(wanted.swapaxes(1, 2), np.float32)
    rounded, errors = np.empty_like(columns), np.empty_like(columns)
    for start in range(0, width, _BLOCK):
        block = slice(start, start + _BLOCK)
        aims = columns[:, block] + feedback[:, block, :start] @ errors[:, :start]
        for k in range(start, min(start + _BLOCK, width)):
            aim = aims[:, k - start] + (feedback[:, k : k + 1, start:k] @ errors[:, start:k])[:, 0]
            rounded[:, k] = np.rint(aim).clip(-limit, limit)
            errors[:, k] = columns[:, k] - rounded[:, k]
    return rounded.swapaxes(1, 2)
