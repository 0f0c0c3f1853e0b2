"""SmoothQuant (Xiao et al., arXiv 2211.10438): evens out the channels of a dense layer's input.

The weights undo its scale and shift, which go into the constants before the layer where that is exact.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fuser import (
    Array,
    Patch,
    Refusal,
    Value,
    argument,
    constant,
    is_constant,
    is_op,
    operand,
    operands,
    optional_operand,
    rank,
    sole_user,
)

from ...common.layers import Layer
from .parameters import equalization_scales

_WORTH_A_KERNEL = 2.0
"""The factor by which scaling, and then shifting, must cut the quantization noise to be worth a node."""
_WORTH_IT_IN_BLOCKS = 1.15
_INPUT_EXPONENT = 0.4
"""Under the ideal of a half, since GPTQ makes up for part of the error of loud inputs."""


@dataclass(frozen=True)
class SmoothQuant:
    """The layers read `(x - shift) / scale`, in which no channel dwarfs the others."""

    scale: Array
    shift: Array

    @staticmethod
    def none(count: int) -> SmoothQuant:
        return SmoothQuant(np.ones(count), np.zeros(count))

    @staticmethod
    def suiting(low: Array, high: Array, gains: Array) -> SmoothQuant:
        """The best of no change, a scale, and a scale with a shift, for channels of these ranges.

        `gains` are the sums of the squared weights of each channel.
        """

        def noise(way: SmoothQuant) -> float:
            span = ((high - way.shift) / way.scale).max() - ((low - way.shift) / way.scale).min()
            return float(span**2 * np.sum(gains * way.scale**2))

        best = SmoothQuant.none(len(low))
        scaled = SmoothQuant(equalization_scales(np.maximum(-low, high)), best.shift)
        for way in (scaled, SmoothQuant(equalization_scales(high - low), (low + high) / 2)):
            if noise(way) * _WORTH_A_KERNEL < noise(best):
                best = way
        return best

    @staticmethod
    def for_blocks(powers: Array, gains: Array) -> SmoothQuant:
        """As AWQ (Lin et al., arXiv 2306.00978): loud inputs get larger weights, which round more finely.

        `powers` are the mean squares of the channels.
        """
        powers, gains = (each + 1e-4 * each.mean() + 1e-30 for each in (powers, gains))
        scale = np.sqrt(powers**_INPUT_EXPONENT / np.sqrt(gains))
        scale /= np.median(scale)
        noise = np.sum(powers / scale**2) * np.sum(gains * scale**2)
        is_worth_it = noise * _WORTH_IT_IN_BLOCKS < powers.sum() * gains.sum()
        return SmoothQuant(scale, np.zeros(len(scale))) if is_worth_it else SmoothQuant.none(len(scale))

    def apply(self, patch: Patch, x: Value, is_last_use: bool) -> Value:
        """Write `(x - shift) / scale`. With `is_last_use` of x, it may fold into the nodes before."""
        factor, offset = 1 / self.scale, -self.shift / self.scale
        if (factor == 1).all() and not offset.any():
            return x
        if is_last_use and (folded := _folded(patch, x, factor, offset)):
            return folded
        scaled = (is_last_use and _folded(patch, x, factor, 0 * offset)) or patch.op("Mul", x, factor)
        return patch.op("Add", scaled, offset) if offset.any() else scaled


def _folded(patch: Patch, x: Value, factor: Array, offset: Array) -> Value | None:
    """factor * x + offset along the last axis, by changing only constants of the nodes that compute x."""
    result = _recomputed(patch, x, factor, offset) if x.graph is patch.root.graph or is_constant(x) else None
    if result and (old := x.producer()) and (new := result.producer()):
        new.name = old.name  # its time in a profile is still that of the old node
    return result


def _recomputed(patch: Patch, x: Value, factor: Array, offset: Array) -> Value | None:
    if (numbers := constant(x)) is not None:
        return patch.constant(numbers * factor + offset, x.dtype) if numbers.size <= factor.size else None
    node, no_offset = x.producer(), 0 * offset
    if node is None:
        return None

    def private(value: Value, added: Array) -> Value | None:
        is_private = constant(value) is not None or (sole_user(value) and len(value.uses()) == 1)
        return _folded(patch, value, factor, added) if is_private else None

    if (layer := Layer.ending_at(x)) and not layer.kernel and len(operand(layer.nodes[0], 1).uses()) == 1:
        with suppress(Refusal):
            return layer.fold_output_affine(factor, offset).build(patch)
    if is_op(node, "LayerNormalization") and argument(node, "axis") in (-1, (rank(x) or 0) - 1):
        gamma = private(operand(node, 1), no_offset) if constant(operand(node, 1)) is not None else None
        bias = optional_operand(node, 2) or patch.constant(no_offset, x.dtype)
        beta = private(bias, offset) if constant(bias) is not None else None
        return (gamma and beta and x.index() == 0 and patch.like(node, operand(node), gamma, beta)) or None
    if is_op(node, "Add"):
        term, bias = sorted(operands(node), key=lambda value: constant(value) is not None)
        beta = private(bias, offset) if constant(bias) is not None else None
        scaled = beta and private(term, no_offset)
        return scaled and patch.op("Add", scaled, beta)
    if offset.any():
        return None
    if is_op(node, "Relu", "LeakyRelu"):
        scaled = private(operand(node), offset)
        return scaled and patch.like(node, scaled)
    if is_op(node, "Mul"):  # the linear half of a GLU, or the scale of a norm or of a quantized layer
        for other, half in (operands(node), operands(node)[::-1]):
            is_scalar = (numbers := constant(half)) is not None and numbers.size < factor.size
            if not is_scalar and (scaled := private(half, offset)):
                return patch.op("Mul", other, scaled)
    return None
