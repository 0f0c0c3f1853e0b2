"""The one way to see a model's inner tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from fuser import limits
from fuser.graph.editing import Builder
from fuser.graph.names import Names, clone
from fuser.graph.queries import defined_values, is_op, name_of, subgraphs
from fuser.graph.seeding import seeded
from fuser.graph.shapes.declarations import contain_shared_names, inputs_with_shared_names
from fuser.runtime.providers import Runtime
from fuser.runtime.session import Feeds, typed_for


class Capture:
    """A model, loaded as written and with seeded random nodes, that returns some inner tensors too."""

    def __init__(
        self, runtime: Runtime, model: ir.Model, names: Iterable[str] = (), *, true_half: bool = False
    ) -> None:
        ends = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
        inner = [name for name in dict.fromkeys(names) if name not in ends]
        if any(inputs_with_shared_names(model)):  # further outputs change which buffers are shared
            contain_shared_names(model := clone(model))
        load = runtime.load_in_true_half if true_half else runtime.load
        self._model, self._session = model, load(seeded(model), optimized=False, expose=inner)

    def run(self, feeds: Feeds, seconds: float = limits.RUN_SECONDS) -> dict[str, Any]:
        """The inputs, the outputs and the inner tensors, by name."""
        feeds = typed_for(self._model, feeds)
        return {**feeds, **self._session.run(feeds, seconds)}


def with_peaks(model: ir.Model, names: Iterable[str]) -> tuple[ir.Model, dict[str, str]]:
    """A copy whose main graph has the largest magnitude of some float tensors within subgraphs.

    Also returns the main graph's name for each peak. A peak is at most 0 if its subgraph did not run.
    """
    copy, wanted = clone(model), set(names)
    return copy, {name: name_of(peak) for node in copy.graph for name, peak in _hoisted(copy, node, wanted)}


def _hoisted(model: ir.Model, node: Node, wanted: set[str]) -> list[tuple[str, Value]]:
    """Give an If or a Loop an output for the peak of each wanted tensor inside."""
    if not is_op(node, "If", "Loop"):
        return []
    bodies, found = subgraphs(node), []
    for body in bodies:
        own = [(name_of(value), value) for value in defined_values(body) if value.name in wanted]
        nested = [pair for inner in list(body) for pair in _hoisted(model, inner, wanted)]
        found += [(body, *pair) for pair in (*own, *nested)]
    declared = len(node.outputs)
    node.resize_outputs(declared + len(found))
    for output, (home, name, value) in zip(node.outputs[declared:], found, strict=True):
        output.name, output.type = Names.of(model).fresh(name), ir.TensorType(DataType.FLOAT)
        for body in bodies:
            builder = Builder(model, output)
            if body is home:
                peak = builder.op("ReduceMax", builder.op("Abs", value), keepdims=0)
            else:
                peak = builder.op("Constant", value=ir.tensor(np.float32(0)))
            body.extend(builder.nodes)
            body.outputs.append(peak)
    return [(name, output) for output, (_, name, _) in zip(node.outputs[declared:], found, strict=True)]
