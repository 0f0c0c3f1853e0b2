"""What the samples show of each tensor. They stream through, so memory does not grow with their number."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fuser import Array, Context, Model, Value, name_of
from fuser.runtime.capture import Capture

from ...common.layers import Layer
from .units import Kind, Unit

_SUSPECTS = 3
"""Fewer samples than this can be set aside as outliers."""
_OUTLIER = 16
"""How many times larger than the others' a sample's values are, to count as one."""
_ROWS_PER_SAMPLE = 512
_MOST_PRODUCTS = 1 << 27
"""Entries of all covariance matrices together. Layers beyond it are rounded to the nearest step."""
_WIDEST = 3072


class Extent:
    """The lowest and highest value of each channel, with zero between them."""

    def __init__(self, count: int) -> None:
        self.finite, self.elements = True, 0
        self._usual = np.zeros((2, count))
        self._largest: list[Array] = []
        self._sum, self._samples = np.zeros((2, count)), 0

    def include(self, array: Array, axis: int) -> None:
        others = tuple(each for each in range(array.ndim) if each != axis % array.ndim)
        ends = np.stack([-array.min(others, initial=0), array.max(others, initial=0)])
        self.elements = self.elements or array.size
        if not np.isfinite(ends).all():
            self.finite = False
            return
        self._largest = sorted([*self._largest, ends], key=np.max, reverse=True)
        if len(self._largest) > _SUSPECTS:
            ends = self._largest.pop()
            self._usual = np.maximum(self._usual, ends)
            self._sum, self._samples = self._sum + ends, self._samples + 1

    def bounds(self, reach: float = 0.0) -> tuple[Array, Array]:
        """With `reach`, further by that much of the way from the average sample's ends to the furthest."""
        limit = _OUTLIER * self._largest[-1].max() if self._usual.any() else np.inf
        largest = [ends for ends in self._largest if ends.max() <= limit]
        furthest = np.max([self._usual, *largest], 0)
        average = (self._sum + sum(largest)) / (self._samples + len(largest))
        below, above = furthest + reach * (furthest - average)
        return -below, above


@dataclass
class Moments:
    """Of the windows that a layer reads, as [groups, inputs of one group * kernel]."""

    sums: Array
    products: Array | None
    rows: int = 0

    def include(self, windows: Array) -> None:
        self.rows += windows.shape[1]
        self.sums += windows.sum(1)
        if self.products is not None:
            self.products += windows.swapaxes(1, 2) @ windows

    @property
    def mean(self) -> Array:
        return self.sums / max(self.rows, 1)

    @property
    def covariance(self) -> Array | None:
        if self.products is None:
            return None
        centred: Array = self.products / max(self.rows, 1) - self.mean[:, :, None] * self.mean[:, None]
        return centred


Extents = Mapping[tuple[Value, int], Extent]
"""By tensor and channel axis."""


def measure_extents(model: Model, units: Sequence[Unit], context: Context) -> Extents:
    keys = dict.fromkeys(key for unit in units for key in extent_keys(unit))
    extents: dict[tuple[Value, int], Extent] = {}
    for tensors in _tensors(model, (value for value, _ in keys), context, "calibrating"):
        for value, axis in keys:
            array = tensors[name_of(value)]
            extents.setdefault((value, axis), Extent(array.shape[axis])).include(array, axis)
    return extents


def extent_keys(unit: Unit) -> list[tuple[Value, int]]:
    return [(unit.inputs[0], -1)] if unit.kind is Kind.DENSE else [(value, 1) for value in unit.byte_values]


def measure_moments(
    model: Model, units: Sequence[Unit], extents: Extents, context: Context
) -> dict[Unit, Moments]:
    layers = {unit: unit.layer for unit in units if unit.layer and unit.layer.weights[0].size > 1}
    moments, room = {}, _MOST_PRODUCTS
    for unit, layer in layers.items():
        width = layer.weights[0].size
        fits = width <= _WIDEST and (room := room - layer.groups * width**2) >= 0
        products = np.zeros((layer.groups, width, width), np.float32) if fits else None
        moments[unit] = Moments(np.zeros((layer.groups, width)), products)
    random = np.random.default_rng(0)
    for tensors in _tensors(model, (layer.x for layer in layers.values()), context, "fitting the weights"):
        for unit, layer in layers.items():
            if (x := tensors[name_of(layer.x)]).size:
                low, high = (each[:, None] for each in extents[extent_keys(unit)[0]].bounds())
                windows = _windows(layer, x, random).clip(low, high, dtype=np.float32)
                moments[unit].include(windows.reshape(len(windows), layer.groups, -1).swapaxes(0, 1))
    return moments


def _tensors(
    model: Model, values: Iterable[Value], context: Context, task: str
) -> Iterator[dict[str, Array]]:
    samples = context.budget.calibration
    capture = Capture(context.runtime, model, map(name_of, values))
    for number, tensors in enumerate(map(capture.run, context.budget.feeds(samples)), 1):
        context.progress(f"{task} on sample {number} of {len(samples)}")
        yield tensors


def _windows(layer: Layer, x: Array, random: np.random.Generator) -> Array:
    """Some of the windows that the layer reads, as [rows, channels, kernel]."""
    if not layer.kernel:
        rows = x.reshape(-1, x.shape[-1], 1)
        return rows[random.permutation(len(rows))[:_ROWS_PER_SAMPLE]]
    count = len(layer.kernel)
    spans = (np.array(layer.kernel) - 1) * layer.dilations
    pads = np.array(layer.pads or [*spans // 2, *spans - spans // 2]).reshape(2, count)
    sizes = np.array(x.shape[2:])
    places = (len(x), *np.maximum((sizes + pads.sum(0) - spans - 1) // layer.strides + 1, 1))
    total = int(np.prod(places))
    image, *corner = np.unravel_index(random.choice(total, min(total, _ROWS_PER_SAMPLE), False), places)
    taps = np.indices(layer.kernel).reshape(count, -1).T * layer.dilations
    at = (np.stack(corner, 1) * layer.strides - pads[0])[:, None] + taps
    inside = ((at >= 0) & (at < sizes)).all(-1)
    picked: Array = np.moveaxis(x, 1, -1)[image[:, None], *np.moveaxis(at.clip(0, sizes - 1), -1, 0)]
    return np.where(inside[..., None], picked, 0).swapaxes(1, 2)
