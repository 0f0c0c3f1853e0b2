"""The one way to see a model's inner tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from fuser import limits
from fuser.graph.editing import Builder
from fuser.graph.names import Names, clone
from fuser.graph.queries import defined_values, is_op, name_of, subgraphs
from fuser.graph.seeding import seed_in_place, seeded
from fuser.graph.shapes.declarations import contain_shared_names, inputs_with_shared_names
from fuser.runtime.providers import Runtime
from fuser.runtime.session import Feeds, typed_for

type _Summary = Callable[[Builder, Value], Value]


class Capture:
    """A model, loaded as written and with seeded random nodes, that returns some inner tensors too."""

    def __init__(
        self,
        runtime: Runtime,
        model: ir.Model,
        names: Iterable[str] = (),
        *,
        true_half: bool = False,
        in_place: bool = False,
    ) -> None:
        """With `in_place` the model is a temporary copy, and is not copied again."""
        ends = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
        inner = [name for name in dict.fromkeys(names) if name not in ends]
        if in_place or any(inputs_with_shared_names(model)):
            model = seed_in_place(model if in_place else clone(model))
            contain_shared_names(model)  # further outputs change which buffers are shared
        else:
            model = seeded(model)
        load = runtime.load_in_true_half if true_half else runtime.load
        self._model, self._session = model, load(model, optimized=False, expose=inner)

    def run(
        self, feeds: Feeds, seconds: float = limits.RUN_SECONDS, only: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The inputs, and the outputs and the inner tensors or `only` some of them, by name."""
        feeds = typed_for(self._model, feeds)
        return {**feeds, **self._session.run(feeds, seconds, only)}


def with_peaks(model: ir.Model, names: Iterable[str]) -> tuple[ir.Model, dict[str, str]]:
    """A copy whose main graph has the largest magnitude of some float tensors within subgraphs.

    Also returns the main graph's name for each peak. A peak is at most 0 if its subgraph did not run.
    """
    return _with_hoisted(
        model, set(names), lambda b, value: b.op("ReduceMax", b.op("Abs", value), keepdims=0)
    )


def with_nested_tensors(model: ir.Model, names: Iterable[str]) -> tuple[ir.Model, dict[str, str]]:
    """As `with_peaks`, for the whole tensors. A Loop stacks them, so they must keep their shape."""
    return _with_hoisted(model, set(names), lambda builder, value: builder.op("Identity", value))


def _with_hoisted(model: ir.Model, wanted: set[str], summary: _Summary) -> tuple[ir.Model, dict[str, str]]:
    if not any(map(subgraphs, model.graph)):
        return model, {}
    copy = clone(model)
    return copy, {
        name: name_of(v) for node in copy.graph for name, v in _hoisted(copy, node, wanted, summary)
    }


def _hoisted(model: ir.Model, node: Node, wanted: set[str], summary: _Summary) -> list[tuple[str, Value]]:
    """Give an If, a Loop or a Scan an output for the summary of each wanted tensor inside."""
    if not is_op(node, "If", "Loop") and not (is_op(node, "Scan") and (node.version or 0) > 8):
        return []
    bodies, found = subgraphs(node), []
    for body in bodies:
        own = [(name_of(value), value) for value in defined_values(body) if value.name in wanted]
        nested = [pair for inner in list(body) for pair in _hoisted(model, inner, wanted, summary)]
        found += [(body, *pair) for pair in (*own, *nested)]
    declared = len(node.outputs)
    node.resize_outputs(declared + len(found))
    for name in {"scan_output_axes", "scan_output_directions"} & node.attributes.keys():
        node.attributes[name] = ir.AttrInt64s(name, [*node.attributes[name].value, *[0] * len(found)])
    for output, (home, name, value) in zip(node.outputs[declared:], found, strict=True):
        output.name, output.type = Names.of(model).fresh(name), ir.TensorType(DataType.FLOAT)
        for body in bodies:
            builder = Builder(model, output)
            source = (
                value if body is home else builder.op("Constant", value=ir.tensor(np.zeros(0, np.float32)))
            )
            result = summary(builder, source)
            body.extend(builder.nodes)
            body.outputs.append(result)
    return [(name, output) for output, (_, name, _) in zip(node.outputs[declared:], found, strict=True)]
