"""What the samples show of each tensor. They stream through, so memory does not grow with their number."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from fuser import (
    Array,
    Calibrator,
    Model,
    Node,
    RunError,
    Value,
    graphs,
    is_op,
    name_of,
    offload,
    subgraphs,
    walk,
)

from ...common.layers import Layer

_SUSPECTS = 3
"""Fewer samples than this can be set aside as outliers."""
_OUTLIER = 16
"""How many times larger than the others' a sample's values are, to count as one."""
_FAR = 32
"""Values this many spreads from zero share eight of a byte's levels."""
_FEWEST_PATCHES, _MOST_PATCHES, _PATCHES_PER_INPUT = 512, 4096, 6


class ChannelRanges:
    """The lowest and highest value of each channel, with zero between them."""

    def __init__(self, count: int, axis: int) -> None:
        self.elements = 0
        """Of the first sample that is not empty. It stays 0 if none is."""
        self.is_hidden = False
        """Whether it is in a loop whose tensors could not be seen."""
        self._axis, self._finite = axis, True
        self._usual = np.zeros((2, count))
        self._extremes = np.full((2, count), -np.inf)
        self._largest: list[Array] = []
        self._sum, self._samples = np.zeros((2, count)), 0

    @property
    def objection(self) -> str:
        """Why the tensor cannot be quantized, or nothing."""
        if self.is_hidden:
            return "the tensors of its loop change shape, so it cannot be calibrated"
        return (
            "no sample reaches it"
            if not self.elements
            else ""
            if self._finite
            else "it meets infinite values"
        )

    @property
    def is_far_from_zero(self) -> bool:
        """Whether every channel varies little around a large value, as raw air pressure does."""
        if not self._finite:
            return False
        spreads = self._extremes.sum(0)
        return bool((spreads > 0).all() and (_FAR * spreads < self._extremes.max(0)).all())

    def include(self, array: Array, samples_left: int) -> None:
        others = tuple(each for each in range(array.ndim) if each != self._axis % array.ndim)
        extremes = np.stack([-array.min(others, initial=np.inf), array.max(others, initial=-np.inf)])
        ends, self._extremes = extremes.clip(0), np.fmax(self._extremes, extremes)
        self.elements = self.elements or array.size
        if not np.isfinite(ends).all():
            self._finite = False
            return
        self._largest = sorted([*self._largest, ends], key=np.max, reverse=True)
        if len(self._largest) > _SUSPECTS:
            ends = self._largest.pop()
            self._usual = np.maximum(self._usual, ends)
            self._sum, self._samples = self._sum + ends, self._samples + 1

    def bounds(self, reach: float = 0.0) -> tuple[Array, Array]:
        """Each channel's low and high, without outliers.

        `reach` widens them by that share of the distance from the average sample's ends to the furthest.
        """
        limit = _OUTLIER * self._largest[-1].max() if self._usual.any() else np.inf
        largest = [ends for ends in self._largest if ends.max() <= limit]
        furthest = np.max([self._usual, *largest], 0)
        average = (self._sum + sum(largest)) / (self._samples + len(largest))
        below, above = furthest + reach * (furthest - average)
        return -below, above


class Patches:
    """A bounded, random choice of the rows or windows that a layer reads. They may go to disk."""

    def __init__(self, layer: Layer) -> None:
        self._convolution = layer if layer.kernel else None
        self._room = int(np.clip(_PATCHES_PER_INPUT * layer.weights[0].size, _FEWEST_PATCHES, _MOST_PATCHES))
        self._random = np.random.default_rng(0)
        self._chunks: list[ir.TensorProtocol] = []

    def include(self, array: Array, samples_left: int) -> None:
        if count := min(-(-2 * self._room // (samples_left + 1)), self._room):
            if layer := self._convolution:
                chunk = _windows(layer, array.reshape(-1, *array.shape[layer.axis :]), count, self._random)
            else:
                rows = array.reshape(-1, array.shape[-1], 1)
                chunk = rows[self._random.permutation(len(rows))[:count]]
            self._room -= len(chunk)
            self._chunks.append(offload(ir.Tensor(np.ascontiguousarray(chunk, np.float32))))

    def within(self, ranges: ChannelRanges) -> Array:
        """As [patches, channels, kernel], clipped so that an outlier among the samples has no weight."""
        low, high = (each[:, None].astype(np.float32) for each in ranges.bounds())
        return np.concatenate([chunk.numpy() for chunk in self._chunks]).clip(low, high)


type Observer = ChannelRanges | Patches


def calibrate(model: Model, observers: Sequence[tuple[Value, Observer]], calibrator: Calibrator) -> None:
    """Show each observer its tensor on every calibration sample.

    A loop shows its tensors only if they keep their shape. Each gets its own runs, so that it fails alone.
    """
    loops = {
        graph: node
        for node in walk(model.graph)
        if is_op(node, "Loop", "Scan")
        for body in subgraphs(node)
        for graph in graphs(body)
    }
    parts: dict[Node | None, list[tuple[Value, Observer]]] = defaultdict(list)
    for value, observer in observers:
        parts[loops.get(value.graph) if value.graph is not None else None].append((value, observer))
    for loop, part in parts.items():
        try:
            _observe(model, part, calibrator)
        except RunError:
            if loop is None:
                raise
            for _, observer in part:
                if isinstance(observer, ChannelRanges):
                    observer.is_hidden = True


def _observe(model: Model, observers: Sequence[tuple[Value, Observer]], calibrator: Calibrator) -> None:
    left = len(calibrator.calibration)
    for tensors in calibrator.tensors(model, (value for value, _ in observers), "calibrating"):
        for value, observer in observers:
            if (array := tensors[name_of(value)]).size:
                observer.include(array, left)
        left -= 1


def _windows(layer: Layer, x: Array, count: int, random: np.random.Generator) -> Array:
    """Up to `count` of the windows that a Conv reads, as [windows, channels, kernel]."""
    axes = len(layer.kernel)
    spans = (np.array(layer.kernel) - 1) * layer.dilations
    pads = np.array(layer.pads or [*spans // 2, *spans - spans // 2]).reshape(2, axes)
    sizes = np.array(x.shape[2:])
    places = (len(x), *np.maximum((sizes + pads.sum(0) - spans - 1) // layer.strides + 1, 1))
    total = int(np.prod(places))
    image, *corner = np.unravel_index(random.choice(total, min(total, count), False), places)
    taps = np.indices(layer.kernel).reshape(axes, -1).T * layer.dilations
    at = (np.stack(corner, 1) * layer.strides - pads[0])[:, None] + taps
    inside = ((at >= 0) & (at < sizes)).all(-1)
    picked: Array = np.moveaxis(x, 1, -1)[image[:, None], *np.moveaxis(at.clip(0, sizes - 1), -1, 0)]
    return np.where(inside[..., None], picked, 0).swapaxes(1, 2)
