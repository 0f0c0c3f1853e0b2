"""Winograd's transforms along one axis, as depthwise Convs that add their result to another tensor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuser import MICROSOFT, Array, Patch, Value, require, size_of

from ...common.layers import Layer
from ...common.polyphase import depthwise_along

type Term = Value | Layer
"""A summand. A Conv is built only when it is added, since it can then do the addition itself."""

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; more would round too coarsely in float32


class Filter(NamedTuple):
    """Taps along one axis, with the padding before and after it."""

    taps: Array
    pads: tuple[int, int]


def taps_by_phase(taps: Array, start: int, period: int) -> dict[int, Filter]:
    """sum(taps[k] * x[period * i + start + k]) as a filter for each phase of x. Unshifted ones come first."""
    found: dict[int, dict[int, Array]] = {}
    for position, tap in enumerate(taps, start):
        if tap.any():
            found.setdefault(position % period, {})[position // period] = tap
    filters = {}
    for phase, shifts in sorted(found.items(), key=lambda each: each[1].keys() != {0}):
        before, after = -min(0, *shifts), max(0, *shifts)
        dense = [shifts.get(shift, 0 * taps[0]) for shift in range(-before, after + 1)]
        filters[phase] = Filter(np.array(dense), (before, after))
    return filters


def is_tileable(layer: Layer, axis: int) -> bool:
    """Whether the Conv slides 3 or 5 adjacent taps along H (axis 0) or W (axis 1), over a few pixels."""
    is_plain = layer.kernel[axis] in (3, 5) and layer.strides[axis] == layer.dilations[axis] == 1
    return is_plain and (size_of(layer.output, 2 + axis) or 4) >= 4


def summed(patch: Patch, term: Term, base: Value | None = None) -> Value:
    """term + base"""
    if base is None:
        return term if isinstance(term, Value) else term.build(patch)
    layer = Layer.identity(term) if isinstance(term, Value) else term
    if not patch.supports("FusedConv", base.dtype, MICROSOFT):
        return patch.op("Add", summed(patch, term), base)
    (weights, bias), settings = layer.operands(patch, layer.x)
    # Without a bias before its fourth input, the node is left out of the blocked layout.
    bias = bias or patch.constant(layer.bias_or_zeros, base.dtype)
    return patch.op("FusedConv", layer.x, weights, bias, base, domain=MICROSOFT, **settings)


class Transform:
    """F(tile, taps) along one axis: y = outward(weighting @ w * inward(x)), with one product for each point.

    Points come in pairs p and -p, whose sums share their even and their odd part.
    """

    def __init__(self, patch: Patch, axis: int, tile: int, taps: int, pads: tuple[int, int]) -> None:
        self._patch, self._axis, self._tile, self._pads = patch, axis, tile, pads
        count = tile + taps - 1
        self._pairs = range(1, count - 1, 2)

        def powers(length: int) -> Array:
            finite = np.vander(np.array(_POINTS[: count - 1], float), length, increasing=True)
            return np.vstack([finite, np.eye(length)[-1]])

        gather = np.linalg.inv(powers(count)).T.round(12)
        self._is_even = np.arange(count) % 2 == 0
        # The weights take one factor of each sum, so that its first term needs no multiplication.
        leading = [gather[0], *(gather[1:-1] * self._is_even), gather[-1]]
        factors = np.array([self._first_factor(row) for row in leading])[:, None]
        self._gather: Array = gather / factors
        self.weighting: Array = powers(taps) * factors

    def inward_from_image(self, x: Value) -> list[Value]:
        pads = self._pads[0], self._pads[1] + self._tile - 1
        layers = (depthwise_along(x, self._axis, row, pads, self._tile) for row in self._gather)
        return [layer.build(self._patch) for layer in layers]

    def inward(self, phases: Sequence[Value]) -> list[Value]:
        """For as many tiles as the phases are long. Past their end it reads zeros."""
        points = [self._combined(phases, self._gather[0])]
        for row in self._gather[self._pairs]:
            factor = self._first_factor(odd_row := row * ~self._is_even)
            even, odd = self._combined(phases, row * self._is_even), self._combined(phases, odd_row / factor)
            points += [self._scaled_sum(even, sign * factor, odd) for sign in (1, -1)]
        return [*points, self._combined(phases, self._gather[-1])]

    def outward(self, products: Sequence[Term]) -> list[Value]:
        """Phase r is the sum of point ** r * product, and the last one has infinity's product too."""
        parts = []
        for index in self._pairs:
            mirrored = summed(self._patch, products[index + 1])
            even = summed(self._patch, products[index], mirrored)
            parts.append((even, self._scaled_sum(even, -2, mirrored)))
        phases = [parts[0][power % 2] for power in range(self._tile)]
        for index, part in zip(self._pairs[1:], parts[1:], strict=True):
            phases = [self._scaled_sum(y, _POINTS[index] ** r, part[r % 2]) for r, y in enumerate(phases)]
        for end in (0, -1):
            phases[end] = summed(self._patch, products[end], phases[end])
        return phases

    def _scaled_sum(self, base: Value, factor: float, x: Value) -> Value:
        return summed(self._patch, x if factor == 1 else depthwise_along(x, self._axis, [factor]), base)

    def _by_phase(self, row: Array) -> dict[int, Filter]:
        return taps_by_phase(row, -self._pads[0], self._tile)

    def _first_factor(self, row: Array) -> float:
        taps = next(iter(self._by_phase(row).values())).taps
        return float(taps[taps != 0][0])

    def _combined(self, phases: Sequence[Value], row: Array) -> Value:
        total = None
        for phase, (taps, pads) in self._by_phase(row).items():
            x = phases[phase]
            term = x if taps.tolist() == [1] else depthwise_along(x, self._axis, taps, pads)
            total = summed(self._patch, term, total)
        return require(total)
