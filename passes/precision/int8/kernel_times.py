"""The time that each unit takes, from onnxruntime's profile of the graph as it has optimized it."""

from collections import Counter
from collections.abc import Mapping

import onnx

from fuser import Context, Model, name_of
from fuser.runtime.profiling import trace

from .units import Kind, Unit

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Transpose", "ReorderInput", "ReorderOutput")
_PROFILER = 2500
"""Nanoseconds that profiling adds to each kernel."""


def kernel_times(model: Model, owners: Mapping[str, Unit], context: Context) -> Counter[Unit]:
    """In nanoseconds, without conversions. `owners` has the unit for each name of a node or tensor."""
    found = trace(context.runtime, model, context.samples.feeds[0])
    times = {each.node: max(round(each.milliseconds * 1e6) - _PROFILER, 0) for each in found.nodes}
    gated = {unit.inputs[0]: unit for unit in owners.values() if unit.kind is Kind.GATED}
    spent: Counter[Unit] = Counter()
    writers: dict[str, Unit] = {}
    reorders: dict[str, int] = {}
    for node in found.graph.node:
        unit, time = _owner(node, owners), times.get(node.name, 0)
        before = writers.get(node.input[0]) if node.input else None
        # An operator that cannot stay in the blocked layout pays for leaving it and for coming back.
        if node.op_type == "ReorderOutput":
            reorders[node.output[0]] = time
        elif node.op_type == "ReorderInput":
            unit = before
        elif not unit and before and node.op_type.endswith("Gelu"):  # a fused Gelu keeps no name
            unit = gated.get(before.output)
        if unit:
            spent[unit] += time + sum(reorders.pop(name, 0) for name in node.input)
            writers[node.output[0]] = unit
    return spent


def _owner(node: onnx.NodeProto, owners: Mapping[str, Unit]) -> Unit | None:
    """onnxruntime names a kernel after a node or a tensor that it replaces, with some suffix."""
    if node.op_type in _CONVERSIONS:
        return None
    name = node.name
    stems = [name[:end] for end in range(len(name), 0, -1) if end == len(name) or name[end] in "_/"]
    unit = next((owners[each] for each in (*stems, *node.output) if each in owners), None)
    if unit and unit.kind is Kind.GATED and node.op_type in ("Conv", "FusedConv"):
        return owners.get(name_of(unit.inputs[0]), unit)
    return unit
