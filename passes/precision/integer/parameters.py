"""Chooses the quantization parameters of activations: which number each byte of a tensor stands for.

The 8-bit kernels know one scale for a whole tensor, and that starves its narrow channels. But a Conv can
write and read each channel at a scale of its own, through its weights. So channels are equalized as far as
the operators between the Convs allow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuser import Array, Value

from .calibration import ChannelRanges
from .units import AS_SUM, BYTES, PER_TENSOR, Kind, Unit

LEVELS = 255
MIDDLE = 128
_SMALLEST_STEP = 1e-12
_LOWEST_INPUTS = {"HardSwish": -3.0, "Gelu": -4.0, "SiLU": -10.0}
"""Below these inputs the activations give zero, so the range need not reach further."""
_SIGMOID_REACH = 10.0


class RangeMargin(NamedTuple):
    """How much room a range leaves for inputs that reach further than the samples did."""

    headroom: float
    reach: float
    """See `ChannelRanges.bounds`."""
    narrowest: float
    """No channel counts as narrower than this much of the median one."""
    equality: float = 0.8
    """At 1 every channel would use all levels, and one that the samples hardly woke would overflow them."""


MARGINS = (
    RangeMargin(1.1, 0, 0.6),
    RangeMargin(1.02, 0.5, 1),
    RangeMargin(1.02, 1, 0.6),
    RangeMargin(1.05, 0.2, 0.3),
    RangeMargin(1.02, 1, 0.2),
    RangeMargin(1, 0.3, 0.3, 0.45),
)


@dataclass(frozen=True, eq=False)
class QParams:
    """Quantization parameters: in channel c, the byte q stands for `scale[c] * (q - zero)`."""

    scale: Array
    zero: int

    @staticmethod
    def covering(low: Array, high: Array, equalization: Array, zero: int | None = None) -> QParams:
        """The finest parameters whose scales are in the proportions of `equalization`."""
        below, above = float((-low / equalization).max()), float((high / equalization).max())
        if zero is None:
            zero = int(np.clip(round(LEVELS * below / (below + above)), 1, LEVELS - 1)) if below else 0
        step = max(below / max(zero, 1), above / (LEVELS - zero), _SMALLEST_STEP)
        return QParams(step * equalization, zero)

    @property
    def step(self) -> float:
        """The per-tensor scale that the kernels get: the largest of the channels' scales."""
        return float(self.scale.max())

    @property
    def equalization(self) -> Array:
        """Each channel's scale over the largest."""
        return self.scale / self.step

    def has_equalization(self, equalization: Array | float) -> bool:
        return np.allclose(self.equalization, equalization, rtol=1e-6, atol=0)

    def recast(self, equalization: Array, zero: int | None = None) -> QParams:
        """Other parameters for the same range."""
        return QParams.covering(
            -self.zero * self.scale, (LEVELS - self.zero) * self.scale, equalization, zero
        )


def choose_qparams(
    forms: Mapping[Unit, str], ranges: Mapping[Value, ChannelRanges], margin: RangeMargin
) -> dict[Value, QParams]:
    """The parameters of every tensor that the units read or write in bytes."""
    chooser = _Chooser(forms, ranges, margin)
    for unit in forms:
        for value in unit.byte_values:
            chooser.choose(value)
    return chooser.qparams


class _Chooser:
    def __init__(
        self, units: Mapping[Unit, str], ranges: Mapping[Value, ChannelRanges], margin: RangeMargin
    ) -> None:
        from networkx.utils import UnionFind

        self.qparams: dict[Value, QParams] = {}
        self._ranges, self._margin = ranges, margin
        self._writers = {unit.output: unit for unit in units}
        self._readers = {node: unit for unit in units for node in unit.nodes}
        self._families = UnionFind(value for unit in units for value in unit.byte_values)
        """Tensors that must have the same equalization."""
        for unit, form in units.items():
            if unit.kind not in (Kind.CONV, Kind.SIGMOID, Kind.CONCAT) and form in (BYTES, AS_SUM):
                self._families.union(unit.output, *unit.inputs[: 2 if unit.kind is Kind.ADD else 1])
        self._members = {self._families[next(iter(each))]: each for each in self._families.to_sets()}
        flat = [unit.inputs[1] for unit in units if unit.kind is Kind.MUL]
        for unit, form in units.items():
            flat += unit.byte_values if unit.kind in (Kind.SIGMOID, Kind.CLIP) or form == PER_TENSOR else ()
        self._equalizations = {self._families[value]: np.ones_like(self._bounds(value)[0]) for value in flat}

    def choose(self, value: Value) -> None:
        if value in self.qparams:
            return
        writer, family = self._writers.get(value), self._families[value]
        if writer and writer.kind in (Kind.MOVE, Kind.CLIP):
            qparams = self.qparams[writer.inputs[0]]
        elif writer and writer.kind is Kind.CONCAT:
            qparams = _joined([self.qparams[part] for part in writer.inputs])
            self._equalizations.setdefault(family, qparams.equalization)
        else:
            if family not in self._equalizations:
                self._equalizations[family] = self._equalization(family)
            low, high = self._bounds(value)
            zero = MIDDLE if low.any() and self._is_concatenated(value) else None
            if (reader := self._sole_reader(value)) and 0 > low.min() == reader.limits[0]:
                zero = int(
                    np.clip(LEVELS * -low.min() / (high.max() - low.min()), 1, LEVELS - 1)
                )  # so that the Clip's lower limit is exactly representable
            qparams = QParams.covering(low, high, self._equalizations[family], zero)
            if writer and writer.ceiling is not None:
                qparams = QParams(np.minimum(qparams.scale, writer.ceiling / LEVELS), 0)
            if writer and writer.kind is Kind.SCALABLE:  # the kernel refuses a ratio of 256 or more
                qparams = QParams(
                    qparams.scale * max(1, self.qparams[writer.inputs[0]].step / qparams.step / 64),
                    qparams.zero,
                )
        self.qparams[value] = qparams

    def _equalization(self, family: Value) -> Array:
        """The relative scales of a family's channels. Pooled tensors have too few values to count."""
        members = self._members[family]
        averages = {v for v in members if v in self._writers and self._writers[v].kind is Kind.SCALABLE}
        widths = [_widths(*self._bounds(each)) for each in members - averages]
        return equalization_scales(np.max(widths, 0), self._margin.narrowest, self._margin.equality)

    def _bounds(self, value: Value) -> tuple[Array, Array]:
        low, high = self._margin.headroom * np.array(self._ranges[value].bounds(self._margin.reach))
        if reader := self._sole_reader(value):
            low, high = np.maximum(low, reader.limits[0]), np.minimum(high, reader.limits[1])
            if reader.activation:
                return np.maximum(low, _LOWEST_INPUTS[reader.activation.kind]), high
            if reader.kind is Kind.SIGMOID:
                return np.maximum(low, -_SIGMOID_REACH), np.minimum(high, _SIGMOID_REACH)
        return low, high

    def _sole_reader(self, value: Value) -> Unit | None:
        readers = {self._readers.get(node) for node in value.consumers()}
        return readers.pop() if len(readers) == 1 and not value.is_graph_output() else None

    def _is_concatenated(self, value: Value) -> bool:
        readers = [self._readers[node] for node in value.consumers() if node in self._readers]
        return any(
            unit.kind is Kind.CONCAT or (unit.kind is Kind.MOVE and self._is_concatenated(unit.output))
            for unit in readers
        )


def _joined(parts: Sequence[QParams]) -> QParams:
    zero = parts[0].zero if len({part.zero for part in parts}) == 1 else MIDDLE
    scales = [(part if part.zero == zero else part.recast(part.equalization, zero)).scale for part in parts]
    return QParams(np.concatenate(scales), zero)


def equalization_scales(widths: Array, narrowest: float = 0.25, equality: float = 0.8) -> Array:
    """Scales for channels of these widths, the largest being 1."""
    if not widths.any():
        return np.ones_like(widths)
    scales: Array = np.maximum(widths, narrowest * np.median(widths[widths > 0])) / widths.max()
    return scales**equality


def _widths(low: Array, high: Array) -> Array:
    """Each channel's share of the widest, given the zero point that suits them best."""
    zeros = np.arange(1, LEVELS, 8)[:, None]
    widths = np.maximum(-low / zeros, high / (LEVELS - zeros))
    best: Array = widths[np.sqrt(widths).sum(1).argmin()]
    return best / (best.max() or 1)
