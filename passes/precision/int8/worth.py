"""What each unit gains in int8, what conversions cost, and the set of units that gains most in all."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from fuser import Context, Model, Value, is_op, name_of
from fuser.runtime.profiling import trace

from .calibration import Extents
from .units import Kind, Unit

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Transpose", "ReorderInput", "ReorderOutput")
_CALL = 2000
"""Nanoseconds that the kernels of a conversion take on a tensor of any size."""
_UNFUSED = 1.7
"""The cost of leaving int8 before an activation that fp32 had for free, over that of leaving elsewhere."""


@dataclass(frozen=True)
class Worth:
    gains: Mapping[Unit, float]
    """In nanoseconds."""
    conversions: Mapping[Value, float]
    """The cost of each tensor's way into or out of bytes."""

    @staticmethod
    def untimed(units: Sequence[Unit]) -> "Worth":
        """Every layer counts, and what lies between two layers is worth less than converting around it."""
        gains = {unit: 1e6 if unit.has_weights else -1.0 for unit in units}
        return Worth(gains, {value: 100.0 for unit in units for value in unit.byte_values})

    @staticmethod
    def timed(gains: Mapping[Unit, float], extents: Extents, per_element: float) -> "Worth":
        values = {value for unit in gains for value in unit.byte_values}
        return Worth(gains, {value: _CALL + per_element * extents[value, 1].elements for value in values})

    def best(self, units: Sequence[Unit], penalties: Mapping[Unit, float] | None = None) -> list[Unit]:
        """The subset with the largest gain, less conversions and penalties: one side of a minimum cut."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(("int8", "fp32"))
        writers = {unit.output: unit for unit in units if unit.byte_values}
        owners = {node: unit for unit in units if unit.byte_values for node in unit.nodes}

        def link(tail: object, head: object, cost: float) -> None:
            """The cost of having the tail in int8 and the head in fp32."""
            before = graph.get_edge_data(tail, head, {"capacity": 0})["capacity"]
            graph.add_edge(tail, head, capacity=before + round(min(cost, 1e15)))

        for unit in units:
            gain = self.gains[unit] - (penalties or {}).get(unit, 0)
            link("int8", unit, max(gain, 0))
            link(unit, "fp32", max(-gain, 0))
        for value in dict.fromkeys(value for unit in units for value in unit.byte_values):
            writer, cost = writers.get(value, "fp32"), self.conversions[value]
            users = [node for node in value.consumers() if not is_op(node, "Shape")]
            readers = [owners.get(node, "fp32") for node in users] + ["fp32"] * value.is_graph_output()
            # A tensor is converted once, however many read it.
            entering, leaving = (value, "in"), (value, "out")
            link(entering, writer, cost)
            is_fused = all(isinstance(each, Unit) and each.kind is Kind.GATED for each in readers)
            link(writer, leaving, cost * (_UNFUSED if is_fused else 1))
            for reader in readers:
                link(leaving, reader, 1e15)
                if reader != "fp32":
                    link(reader, entering, 1e15)
        graph.remove_edges_from(list(graph.out_edges("fp32")))
        # The side of the sink is the smallest one, so the graph is reversed to settle ties for fp32.
        _, (_, chosen) = nx.minimum_cut(graph.reverse(copy=False), "fp32", "int8")
        return [unit for unit in units if unit in chosen]


@dataclass(frozen=True)
class Profile:
    """Nanoseconds in onnxruntime's kernels."""

    units: Mapping[Unit, float]
    conversions: float

    @staticmethod
    def of(model: Model, owners: Mapping[str, Unit], context: Context) -> "Profile":
        """`owners` has the unit that each name of a node or a tensor belongs to."""
        found = trace(context.runtime, model, context.samples.feeds[0])
        times = {each.node: each.milliseconds * 1e6 for each in found.nodes}
        spent: Counter[Unit] = Counter()
        conversions = 0.0
        for node in found.graph.node:
            time = times.get(node.name, 0.0)
            if unit := _owner(node.name, node.output, node.op_type, owners):
                spent[unit] += round(time)
            elif node.op_type in _CONVERSIONS:
                conversions += time
        return Profile(spent, conversions)


def owners_in_fp32(units: Sequence[Unit]) -> dict[str, Unit]:
    nodes = [(node, unit) for unit in units for node in unit.nodes]
    return {name: unit for node, unit in nodes for name in (node.name, name_of(node.outputs[0])) if name}


def converted(units: Collection[Unit]) -> list[Value]:
    """The tensors that go into or out of bytes when these units are in int8."""
    inside = {node for unit in units if unit.byte_values for node in unit.nodes}
    values = dict.fromkeys(value for unit in units for value in unit.byte_values)
    return [v for v in values if v.is_graph_output() or not inside.issuperset([v.producer(), *v.consumers()])]


def _owner(name: str, outputs: Sequence[str], op_type: str, owners: Mapping[str, Unit]) -> Unit | None:
    """onnxruntime names a kernel after a node or a tensor that it replaces, with some suffix."""
    stems = [name[:end] for end in range(len(name), 0, -1) if end == len(name) or name[end] in "_/"]
    if op_type in _CONVERSIONS:
        return None
    unit = next((owners[each] for each in (*stems, *outputs) if each in owners), None)
    if unit and op_type.endswith("Conv") and unit.kind is Kind.GATED and op_type != "QLinearConv":
        return owners.get(name_of(unit.inputs[0]), unit)
    return unit
