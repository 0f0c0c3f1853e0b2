"""Inputs for a region, of the sizes that it sees when the whole model runs on a sample."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from fuser.graph.inlining import inline_branch
from fuser.graph.names import clone
from fuser.graph.queries import Dim, defined_values, dims, graphs, is_op, name_of, operand
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture


@dataclass
class Observation:
    """What one sample has shown of a model's tensors. A symbol's size, once seen, holds for all of them."""

    sizes: dict[Dim, int] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """The indices, shapes and scales, for which made-up numbers will not do."""
    idle: set[ir.Graph | None] = field(default_factory=set)
    """The subgraphs that did not run, or that cannot be seen into."""

    def covers(self, value: Value) -> bool:
        if not _is_activation(value):
            return value.name in self.settings
        return all(isinstance(size, int) or size in self.sizes for size in dims(value) or ())

    def shape(self, value: Value) -> tuple[int, ...]:
        """A size that was not seen counts as 1."""
        return tuple(n if isinstance(n, int) else self.sizes.get(n, 1) for n in dims(value) or ())

    def feeds(self, inputs: Sequence[Value]) -> Feeds:
        return {name_of(value): self._feed(value) for value in inputs}

    def _feed(self, value: Value) -> Any:
        if not _is_activation(value):
            return self.settings[name_of(value)]
        assert value.dtype is not None
        # Both signs, since a kernel that branches on the sign is far slower on real data than on ones.
        numbers = np.random.default_rng(0).standard_normal(self.shape(value), np.float32)
        return numbers.astype(value.dtype.numpy())


class Probe:
    """Observes the model of one build, and runs it as seldom as it can."""

    def __init__(self, runtime: Runtime, samples: Sequence[Feeds]) -> None:
        self._runtime, self._samples = runtime, samples
        self._observations = [Observation() for _ in samples]
        self._entered: set[ir.Graph | None] = set()
        self.seconds = 0.0
        """The longest run so far."""

    def observations(
        self, model: ir.Model, graph: ir.Graph | None, inputs: Sequence[Value]
    ) -> list[Observation]:
        """Those of the samples on which the graph runs. They cover the inputs."""

        def relevant() -> list[Observation]:
            return [each for each in self._observations if graph not in each.idle]

        if graph not in self._entered or not all(each.covers(v) for each in relevant() for v in inputs):
            self._observe(model, inputs)
        return relevant()

    def _observe(self, model: ir.Model, inputs: Sequence[Value]) -> None:
        self._entered = {*graphs(model.graph)}
        has_branches, capture = any(is_op(node, "If") for node in model.graph), None
        whole = _sorted_copy(model)
        for sample, found in zip(self._samples, self._observations, strict=True):
            if has_branches or capture is None:
                flat = self._flattened(whole, sample) if has_branches else whole
                computed = {value.name for value in defined_values(flat.graph)}
                running = [
                    graph
                    for graph in graphs(model.graph)
                    if any(value.name in computed for node in graph for value in node.outputs if value.name)
                ]
                wanted = _telling(running, [value for value in inputs if value.name in computed])
                capture = Capture(self._runtime, flat, map(name_of, wanted), in_place=True)
            start = time.perf_counter()
            arrays = capture.run(sample)
            self.seconds = max(self.seconds, time.perf_counter() - start)
            found.idle = self._entered.difference(running)
            for value in wanted:
                array = arrays[name_of(value)]
                found.sizes |= dict(zip(dims(value) or (), np.shape(array), strict=False))
                if not _is_activation(value):
                    found.settings[name_of(value)] = array

    def _flattened(self, model: ir.Model, sample: Feeds) -> ir.Model:
        """A copy with each If of the main graph replaced by the branch that the sample takes."""
        flat = clone(model)
        branching = {node: name_of(operand(node)) for node in flat.graph if is_op(node, "If")}
        is_given = all(name in sample for name in branching.values())
        conditions = sample if is_given else Capture(self._runtime, flat, branching.values()).run(sample)
        for node, name in branching.items():
            if node.graph is not None:
                inline_branch(node, bool(conditions[name]))
        return flat


def _sorted_copy(model: ir.Model) -> ir.Model:
    """Within a pass, nodes may be out of order. They stay so, or a replay would give other bytes."""
    orders = {graph: list(graph) for graph in graphs(model.graph)}
    model.graph.sort()
    copy = clone(model)
    for graph, nodes in orders.items():
        graph.extend(nodes)
    return copy


def _telling(running: Sequence[ir.Graph], inputs: Sequence[Value]) -> list[Value]:
    """The inputs, every setting, and for each symbolic size a tensor that has it."""
    wanted, covered = dict.fromkeys(inputs), set[str]()
    for value in (value for graph in running for value in defined_values(graph)):
        if value.uses() and dims(value) is not None and value.const_value is None:
            symbols = {size for size in dims(value) or () if isinstance(size, str)}
            if not _is_activation(value) or not symbols <= covered:
                wanted[value] = None
                covered |= symbols
    return list(wanted)


def _is_activation(value: Value) -> bool:
    """Whether any numbers will do. Indices, shapes and scales must be the real ones."""
    return value.dtype is not None and value.dtype.is_floating_point() and len(dims(value) or ()) > 1
