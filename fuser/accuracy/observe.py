"""A model's inner tensors on the samples, one sample at a time, so that memory does not grow with them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from fuser.graph.queries import Array, name_of
from fuser.graph.seeding import pin_randomness
from fuser.runtime import Feeds, Runtime


@dataclass
class Range:
    """The finite values that a tensor took. `low > high` if there were none."""

    low: float = math.inf
    high: float = -math.inf
    finite: bool = True
    """Whether it took no others, as a mask of -inf does."""

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0.0)

    def include(self, array: Array) -> None:
        if not array.size:
            return
        low, high = float(array.min()), float(array.max())
        if math.isfinite(low) and math.isfinite(high):
            self.low, self.high = min(self.low, low), max(self.high, high)
        else:
            self.finite = False
            self.include(array[np.isfinite(array)])


def observe(
    model: ir.Model, values: Iterable[ir.Value], runtime: Runtime, samples: Iterable[Feeds]
) -> Iterator[dict[str, Array]]:
    """For each sample, these inputs and node outputs of the main graph, by name."""
    inner = [name_of(value) for value in values if value.producer() and not value.is_graph_output()]
    session = runtime.load(pin_randomness(model), optimized=False, expose=list(dict.fromkeys(inner)))
    for feeds in samples:
        yield {**feeds, **session.run(feeds)}


def observe_ranges(model: ir.Model, runtime: Runtime, samples: Iterable[Feeds]) -> dict[str, Range]:
    """The range of every float32 input and node output of the main graph, by name."""
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    floats = [value for value in values if value.name and value.type == ir.TensorType(ir.DataType.FLOAT)]
    ranges: dict[str, Range] = {}
    for tensors in observe(model, floats, runtime, samples):
        for name in tensors.keys() & set(map(name_of, floats)):
            ranges.setdefault(name, Range()).include(tensors[name])
    return ranges
