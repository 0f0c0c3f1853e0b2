"""Inputs for a region, of the sizes that it sees when the whole model runs on a sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from fuser.graph.queries import Dim, dims, is_constant, name_of
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture


class Probe:
    """Runs the whole model as seldom as it can: a symbol's size, once seen, holds for every tensor."""

    def __init__(self, runtime: Runtime, sample: Feeds) -> None:
        self._runtime, self._sample = runtime, sample
        self._sizes: dict[Dim, int] = {}
        self._seen: dict[str, Any] = {}

    def feeds(self, model: ir.Model, inputs: Sequence[Value]) -> Feeds:
        if not all(map(self._is_known, inputs)):
            self._observe(model, inputs)
        return {name_of(value): self._feed(value) for value in inputs}

    def _is_known(self, value: Value) -> bool:
        if not _is_activation(value):
            return value.name in self._seen
        return all(isinstance(size, int) or size in self._sizes for size in dims(value) or ())

    def _feed(self, value: Value) -> Any:
        if not _is_activation(value):
            return self._seen[name_of(value)]
        assert value.dtype is not None
        shape = [size if isinstance(size, int) else self._sizes[size] for size in dims(value) or ()]
        # Both signs, since a kernel that branches on the sign is far slower on real data than on ones.
        return np.random.default_rng(0).standard_normal(shape, np.float32).astype(value.dtype.numpy())

    def _observe(self, model: ir.Model, inputs: Sequence[Value]) -> None:
        computed = [value for node in model.graph for value in node.outputs if value.uses()]
        wanted = dict.fromkeys(inputs)
        covered = set(self._sizes)
        for value in computed:
            symbols = {size for size in dims(value) or () if isinstance(size, str)}
            is_setting = dims(value) is not None and len(dims(value) or ()) < 2 and not is_constant(value)
            if is_setting or not symbols <= covered:
                wanted[value] = None
                covered |= symbols
        found = Capture(self._runtime, model, map(name_of, wanted)).run(self._sample)
        for value in wanted:
            array = found[name_of(value)]
            self._sizes |= dict(zip(dims(value) or (), np.shape(array), strict=False))
            if not _is_activation(value):
                self._seen[name_of(value)] = array


def _is_activation(value: Value) -> bool:
    """Whether any numbers will do. Indices, shapes and scales must be the real ones."""
    return value.dtype is not None and value.dtype.is_floating_point() and len(dims(value) or ()) > 1
