"""The range of each tensor on the samples. They stream through, so memory does not grow with them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import onnx_ir as ir

from fuser.graph.queries import Array, defined_values, graphs, name_of
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture, with_peaks

_FLOAT = ir.TensorType(ir.DataType.FLOAT)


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


def observe_ranges(model: ir.Model, runtime: Runtime, samples: Iterable[Feeds]) -> dict[str, Range]:
    """The range of every computed or fed float32 tensor, by name. In subgraphs, only its peak is right."""
    main, *nested = (
        [name_of(v) for v in defined_values(graph) if v.type == _FLOAT and v.const_value is None]
        for graph in graphs(model.graph)
    )
    copy, peaks = with_peaks(model, chain(*nested))
    sources = dict(zip(main, main, strict=True)) | peaks
    capture, ranges = Capture(runtime, copy, sources.values()), {name: Range() for name in sources}
    for tensors in map(capture.run, samples):
        for name, source in sources.items():
            ranges[name].include(tensors[source])
    return ranges
