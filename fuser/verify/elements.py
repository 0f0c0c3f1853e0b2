"""How far two answers are apart, element by element, so that large values hide no small ones."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fuser.accuracy.answers import as_array
from fuser.graph.queries import Array

_NEIGHBOUR_SHARE = 1 / 16
"""An element near zero is measured against this much of its neighbours, whose rounding errors it shares."""
_GAP = 5
"""Magnitudes with this many powers of two between them are different things, like logits and a mask."""
_SMALLEST_SCALE = 1e-32  # so that denormal numbers may vanish


@dataclass(frozen=True)
class Answer:
    """An output of any type, as one array."""

    structure: Hashable
    """The shapes, types and keys, which must be equal for the numbers to be comparable."""
    numbers: Array

    @staticmethod
    def of(output: Any) -> Answer:
        return Answer(_structure(output), as_array(output))

    @property
    def is_float(self) -> bool:
        return self.numbers.dtype.kind == "f"

    @property
    def is_blank(self) -> bool:
        """Whether it is empty or has no finite number, and so would look the same after most errors."""
        return not self.numbers.size or (self.is_float and not np.isfinite(self.numbers).any())

    def distances(self, other: Answer) -> Array:
        """Each element's absolute error. Integers, strings and non-finite values differ infinitely."""
        want, got = self.numbers, other.numbers
        if not self.is_float:
            return np.where(want == got, np.float32(0), np.float32(np.inf))
        with np.errstate(all="ignore"):
            distances = np.asarray(np.abs(want - got))
        if not np.isfinite(distances).all():
            same = (want == got) | (np.isnan(want) & np.isnan(got))
            distances = np.where(same, 0, np.where(np.isnan(distances), np.inf, distances))
        return distances

    def range_error(self, other: Answer) -> float:
        """The largest error over the largest value."""
        if self.structure != other.structure:
            return np.inf
        largest = max(float(self._magnitudes.max(initial=0)), _SMALLEST_SCALE)
        return float(self.distances(other).max(initial=0)) / largest

    @cached_property
    def scales(self) -> Array:
        """What each element's error is measured against: its own size, or a share of its neighbours'.

        Its neighbours are those of like magnitude in the quietest slice through it, such as its column.
        """
        sizes = self._magnitudes
        neighbours = _cluster_peaks(sizes)
        for axis in (axis for axis, length in enumerate(sizes.shape) if length > 1):
            others = tuple(each for each in range(sizes.ndim) if each != axis)
            neighbours = np.minimum(neighbours, sizes.max(others, keepdims=True, initial=0))
        floor = neighbours * _NEIGHBOUR_SHARE
        scales = np.maximum(sizes, floor)
        return np.asarray(scales.clip(_SMALLEST_SCALE))

    @property
    def _magnitudes(self) -> Array:
        if not self.is_float:
            return np.ones(self.numbers.shape, np.float32)
        return np.asarray(np.nan_to_num(np.abs(self.numbers), posinf=0))


def _cluster_peaks(sizes: Array) -> Array:
    """For each magnitude, about the largest that it reaches without a gap. Zeros join the least."""
    if not sizes.any():
        return sizes
    exponents = np.frexp(np.maximum(sizes, sizes.min(where=sizes > 0, initial=np.inf)))[1]
    lowest = exponents.min()
    present = np.flatnonzero(np.bincount(np.ravel(exponents - lowest)))
    tops = present[np.append(np.diff(present) > _GAP, True)]
    peaks = np.ldexp(0.5, tops[np.searchsorted(tops, np.arange(present[-1] + 1))] + lowest)
    return np.asarray(peaks.astype(sizes.dtype)[exponents - lowest])


def _structure(output: Any) -> Hashable:
    if isinstance(output, Mapping | list):
        return tuple(sorted(output) if isinstance(output, Mapping) else map(_structure, output))
    array = np.asarray([] if output is None else output)
    return array.shape, "float" if "float" in array.dtype.name else array.dtype.name
