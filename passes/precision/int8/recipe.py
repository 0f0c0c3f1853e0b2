"""All the numbers of a quantized model. They do not depend on which units end up in int8."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fuser import Value, require

from ...common.layers import Layer
from .calibration import Extents, Moments
from .dense import Smoothing
from .gptq import Rounded, round_layer
from .parameters import Spacing, choose_grids
from .units import Kind, Unit


class Recipe:
    def __init__(
        self,
        units: Sequence[Unit],
        extents: Extents,
        moments: Mapping[Unit, Moments],
        weight_limit: int,
        spacing: Spacing,
    ) -> None:
        self.extents, self.weight_limit, self.spacing = extents, weight_limit, spacing
        self.grids = choose_grids(units, extents, spacing)
        self._moments = moments
        self._rounded: dict[Unit, Rounded] = {}
        readers: dict[Value, list[Layer]] = defaultdict(list)
        for unit in units:
            if unit.kind is Kind.DENSE:
                readers[unit.inputs[0]].append(require(unit.layer))
        self.smoothings = {
            x: Smoothing.suiting(extents[x, -1], layers) if extents else Smoothing.none(layers[0].inputs)
            for x, layers in readers.items()
        }

    def rounded(self, unit: Unit) -> Rounded:
        if unit not in self._rounded:
            layer, moments = require(unit.layer), self._moments.get(unit)
            if unit.kind is Kind.DENSE:
                steps, shift = self.smoothings[layer.x].scale, self.smoothings[layer.x].shift
            else:
                steps, shift = self.grids[layer.x].scale, None
            self._rounded[unit] = round_layer(layer, steps, self.weight_limit, moments, shift)
        return self._rounded[unit]
