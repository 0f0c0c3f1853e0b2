"""Rounds weights to integers so that a layer's answers, rather than its weights, change least.

This is GPTQ (Frantar et al., arXiv 2210.17323), followed by bias correction (Nagel et al., arXiv 1906.04721).
"""

from dataclasses import dataclass

import numpy as np

from fuser import Array

_DAMPING = 0.01
_BATCH = 64
_WIDEST = 4096
"""A layer with more inputs is rounded to the nearest level."""


@dataclass(frozen=True)
class Levels:
    """The weights that can be stored: `scale` times an integer from `low` to `high`.

    Each is [groups, outputs, blocks] or broadcasts to it. The blocks divide the inputs evenly.
    """

    scale: Array
    low: Array | int
    high: Array | int

    @staticmethod
    def symmetric(weights: Array, limit: int, blocks: int = 1, smallest: Array | float = 0.0) -> Levels:
        parts = weights.reshape(*weights.shape[:2], blocks, -1)
        scale = np.maximum(np.maximum(parts.max(-1), -parts.min(-1)) / limit, smallest)
        return Levels(_nonzero(scale), -limit, limit)

    @staticmethod
    def asymmetric(weights: Array, count: int, blocks: int) -> Levels:
        """`count` levels for each block, with zero among them."""
        parts = weights.reshape(*weights.shape[:2], blocks, -1)
        below, above = -parts.min(-1, initial=0), parts.max(-1, initial=0)
        # Each end may be missed by a part of a step, as any other weight is.
        scale = _nonzero((below + above) / (count - 0.5))
        low = -np.rint((below / scale - 0.25).clip(0, count - 1))
        return Levels(scale, low, low + count - 1)

    def nearest(self, weights: Array) -> Array:
        parts = weights.reshape(*self.scale.shape, -1) / self.scale[..., None]
        low, high = (np.asarray(each, parts.dtype)[..., None] for each in (self.low, self.high))
        return np.asarray(np.rint(parts, out=parts).clip(low, high, out=parts).reshape(weights.shape))

    def weights(self, integers: Array) -> Array:
        return np.asarray(
            (integers.reshape(*self.scale.shape, -1) * self.scale[..., None]).reshape(integers.shape)
        )


def round_weights(weights: Array, levels: Levels, inputs: Array | None, centred: bool) -> Array:
    """The integers for weights [groups, outputs, width] that meet the `inputs` [groups, rows, width].

    Inputs are rounded one at a time, the strongest first, and the later ones make up for the error. `centred`
    says that the bias will make up for its mean. Without inputs, each weight goes to the nearest level.
    """
    if inputs is None or not 1 < weights.shape[-1] <= _WIDEST:
        return levels.nearest(weights)
    inputs = inputs - inputs.mean(1, keepdims=True) if centred else inputs
    width, order = weights.shape[-1], np.argsort(-np.square(inputs).sum((0, 1)), kind="stable")
    feedback = _feedback(inputs.take(order, -1))
    columns = np.ascontiguousarray(weights.swapaxes(1, 2)[:, order], np.float32)
    scale, low, high = (
        np.broadcast_to(each, levels.scale.shape).swapaxes(1, 2).astype(np.float32, order="C")
        for each in (levels.scale, levels.low, levels.high)
    )
    blocks = order // (width // levels.scale.shape[-1])
    integers, errors = np.empty_like(columns), np.empty_like(columns)
    for start in range(0, width, _BATCH):
        batch = slice(start, start + _BATCH)
        aims = columns[:, batch] + feedback[:, batch, :start] @ errors[:, :start]
        for k, block in enumerate(blocks[batch], start):
            aim = aims[:, k - start] + (feedback[:, k : k + 1, start:k] @ errors[:, start:k])[:, 0]
            nearest = np.rint(aim / scale[:, block])
            raised = np.maximum(nearest, low[:, block])
            rounded = np.minimum(raised, high[:, block])
            integers[:, order[k]], errors[:, k] = rounded, columns[:, k] - rounded * scale[:, block]
    return integers.swapaxes(1, 2)


def bias_correction(weights: Array, rounded: Array, inputs: Array) -> Array:
    """What rounding takes from each output on average."""
    return np.asarray(((weights - rounded) @ inputs.mean(1)[..., None]).ravel())


def _feedback(inputs: Array) -> Array:
    """How much of each earlier error to add to a weight: U transposed, for the covariance U D U'.

    U is a unit upper triangle, so this form of GPTQ needs no inverse.
    """
    rows, width = inputs.shape[1:]
    inputs = inputs / (np.abs(inputs).max((1, 2), keepdims=True) + np.float32(1e-30))
    covariance = (inputs.swapaxes(1, 2) @ inputs).astype(np.float64)
    variances = np.einsum("gii->gi", covariance)
    # Few rows show correlations that are only chance.
    chance = min(0.25 * width / rows, 1) * variances
    variances += chance + _DAMPING * (variances + variances.mean(1, keepdims=True)) + 1e-12
    factor = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    return np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).swapaxes(1, 2), np.float32)


def _nonzero(scale: Array) -> Array:
    return np.where(scale < np.finfo(np.float32).tiny, 1, scale).astype(np.float32)
