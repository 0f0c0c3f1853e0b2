"""Which number each byte of a tensor stands for.

The 8-bit kernels know one scale for a whole tensor, and that starves its narrow channels. But a Conv can
write and read each channel at a scale of its own, through its weights. So channels are equalized as far as
the operators between the Convs allow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuser import Array, Value

from .calibration import Extents
from .units import Kind, Unit

LEVELS = 255
MIDDLE = 128
_EQUALITY = 0.8
"""At 1 every channel would fill the grid, and a channel that the samples hardly woke would overflow it."""
_SMALLEST_STEP = 1e-12
_MATTERS = {"HardSwish": -3.0, "Gelu": -4.0, "SiLU": -10.0}
"""Below these inputs the activations give zero, so the grid need not reach further."""
_SIGMOID_REACH = 10.0


class Spacing(NamedTuple):
    """How much room grids leave for inputs that reach further than the samples did."""

    headroom: float
    reach: float
    """See `Extent.bounds`."""
    narrowest: float
    """No channel counts as narrower than this much of the median one."""


SPACINGS = (Spacing(1.1, 0, 0.6), Spacing(1.02, 0.5, 1), Spacing(1.02, 1, 0.6), Spacing(1.05, 0.2, 0.3))


@dataclass(frozen=True, eq=False)
class Grid:
    """In channel c, the byte q stands for `scale[c] * (q - zero)`."""

    scale: Array
    zero: int

    @staticmethod
    def covering(low: Array, high: Array, profile: Array, zero: int | None = None) -> "Grid":
        """The finest grid whose scales are in the proportions of `profile`."""
        below, above = float((-low / profile).max()), float((high / profile).max())
        if zero is None:
            zero = int(np.clip(round(LEVELS * below / (below + above)), 1, LEVELS - 1)) if below else 0
        step = max(below / max(zero, 1), above / (LEVELS - zero), _SMALLEST_STEP)
        return Grid(step * profile, zero)

    @property
    def step(self) -> float:
        """The one scale that kernels are told."""
        return float(self.scale.max())

    @property
    def profile(self) -> Array:
        return self.scale / self.step

    def has_profile(self, profile: Array | float) -> bool:
        return np.allclose(self.profile, profile, rtol=1e-6, atol=0)

    def recast(self, profile: Array, zero: int | None = None) -> "Grid":
        """Another grid for the same range."""
        return Grid.covering(-self.zero * self.scale, (LEVELS - self.zero) * self.scale, profile, zero)


def choose_grids(units: Sequence[Unit], extents: Extents, spacing: Spacing) -> dict[Value, Grid]:
    """A grid for every tensor that the units read or write in bytes."""
    chooser = _Chooser([unit for unit in units if unit.byte_values], extents, spacing)
    for unit in units:
        for value in unit.byte_values:
            chooser.choose(value)
    return chooser.grids


class _Chooser:
    def __init__(self, units: Sequence[Unit], extents: Extents, spacing: Spacing) -> None:
        from networkx.utils import UnionFind

        self.grids: dict[Value, Grid] = {}
        self._extents, self._spacing = extents, spacing
        self._writers = {unit.output: unit for unit in units}
        self._readers = {node: unit for unit in units for node in unit.nodes}
        self._families = UnionFind(value for unit in units for value in unit.byte_values)
        """Tensors that must have the same profile."""
        for unit in units:
            if unit.kind in (Kind.ADD, Kind.MUL, Kind.GATED, Kind.SCALABLE, Kind.MOVE):
                self._families.union(unit.output, *unit.inputs[: 2 if unit.kind is Kind.ADD else 1])
        self._members = {self._families[next(iter(each))]: each for each in self._families.to_sets()}
        flat = [unit.inputs[1] for unit in units if unit.kind is Kind.MUL]
        flat += [value for unit in units if unit.kind is Kind.SIGMOID for value in unit.byte_values]
        self._profiles = {self._families[value]: np.ones_like(self._bounds(value)[0]) for value in flat}

    def choose(self, value: Value) -> None:
        if value in self.grids:
            return
        writer, family = self._writers.get(value), self._families[value]
        if writer and writer.kind is Kind.MOVE:
            grid = self.grids[writer.inputs[0]]
        elif writer and writer.kind is Kind.CONCAT:
            grid = _joined([self.grids[part] for part in writer.inputs])
            self._profiles.setdefault(family, grid.profile)
        else:
            if family not in self._profiles:
                self._profiles[family] = self._profile(family)
            low, high = self._bounds(value)
            zero = MIDDLE if low.any() and self._is_concatenated(value) else None
            grid = Grid.covering(low, high, self._profiles[family], zero)
            if writer and writer.ceiling is not None:
                grid = Grid(np.minimum(grid.scale, writer.ceiling / LEVELS), 0)
            if writer and writer.kind is Kind.SCALABLE:  # the kernel refuses a ratio of 256 or more
                grid = Grid(
                    grid.scale * max(1, self.grids[writer.inputs[0]].step / grid.step / 64), grid.zero
                )
        self.grids[value] = grid

    def _profile(self, family: Value) -> Array:
        """An average has no say: with one value for each sample, it cannot tell how wide a channel is."""
        members = self._members[family]
        averages = {v for v in members if v in self._writers and self._writers[v].kind is Kind.SCALABLE}
        widths = [_widths(*self._bounds(each)) for each in members - averages]
        return evened(np.max(widths, 0), self._spacing.narrowest)

    def _bounds(self, value: Value) -> tuple[Array, Array]:
        low, high = self._spacing.headroom * np.array(self._extents[value, 1].bounds(self._spacing.reach))
        readers = {self._readers.get(node) for node in value.consumers()}
        if len(readers) == 1 and (reader := readers.pop()) and not value.is_graph_output():
            if reader.kind is Kind.GATED:
                return np.maximum(low, _MATTERS[reader.activation]), high
            if reader.kind is Kind.SIGMOID:
                return np.maximum(low, -_SIGMOID_REACH), np.minimum(high, _SIGMOID_REACH)
        return low, high

    def _is_concatenated(self, value: Value) -> bool:
        readers = [self._readers[node] for node in value.consumers() if node in self._readers]
        return any(
            unit.kind is Kind.CONCAT or (unit.kind is Kind.MOVE and self._is_concatenated(unit.output))
            for unit in readers
        )


def _joined(parts: Sequence[Grid]) -> Grid:
    zero = parts[0].zero if len({part.zero for part in parts}) == 1 else MIDDLE
    scales = [(part if part.zero == zero else part.recast(part.profile, zero)).scale for part in parts]
    return Grid(np.concatenate(scales), zero)


def evened(widths: Array, narrowest: float = 0.25) -> Array:
    """Scales for channels of these widths, the largest being 1."""
    if not widths.any():
        return np.ones_like(widths)
    scales: Array = np.maximum(widths, narrowest * np.median(widths[widths > 0])) / widths.max()
    return scales**_EQUALITY


def _widths(low: Array, high: Array) -> Array:
    """Each channel's share of the widest, given the zero point that suits them best."""
    zeros = np.arange(1, LEVELS, 8)[:, None]
    widths = np.maximum(-low / zeros, high / (LEVELS - zeros))
    best: Array = widths[np.sqrt(widths).sum(1).argmin()]
    return best / (best.max() or 1)
