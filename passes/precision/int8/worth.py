"""What each unit gains in int8, what conversions cost, and the set of units that gains most in all."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fuser import Context, Model, Value, is_op, name_of
from fuser.runtime import timing

from .calibration import Extents
from .kernel_times import kernel_times
from .lowering import lowered_copy
from .recipe import Recipe
from .units import Kind, Unit

_CONVERSION_COSTS = (0.1, 0.2, 0.8, 0.4)
"""Guesses at the nanoseconds that converting an element takes. The last is the usual one."""
_TIMING_SECONDS = 1.5
_RETREAT_STEPS = 64
_NEVER = 1e15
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
            graph.add_edge(tail, head, capacity=before + round(min(cost, _NEVER)))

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
                link(leaving, reader, _NEVER)
                if reader != "fp32":
                    link(reader, entering, _NEVER)
            for resize in (each for each in (writer, *readers) if isinstance(each, Unit) and each.is_resize):
                for neighbour in readers if resize is writer else [writer]:
                    link(neighbour, resize, _NEVER)
        graph.remove_edges_from(list(graph.out_edges("fp32")))
        # The side of the sink is the smallest one, so the graph is reversed to settle ties for fp32.
        _, (_, chosen) = nx.minimum_cut(graph.reverse(copy=False), "fp32", "int8")
        return [unit for unit in units if unit in chosen]

    def retreat(self, units: Sequence[Unit], noise: Mapping[Unit, float]) -> list[list[Unit]]:
        """Ever smaller sets, each the fastest for its noise: the best ones as the price of noise rises."""
        ratios = [abs(self.gains[unit]) / noise[unit] for unit in units if 0 < noise[unit] < math.inf]
        ratios = [ratio for ratio in ratios if ratio] or [1.0]
        steps = []
        for price in np.unique([*np.geomspace(min(ratios) / 8, max(ratios) * 2, _RETREAT_STEPS), *ratios]):
            fewer = self.best(units, {unit: price * noise[unit] for unit in units})
            if 0 < len(fewer) < len(units):
                steps.append(fewer)
            units = fewer
        return steps


def fastest(
    model: Model, units: Sequence[Unit], recipe: Recipe, context: Context
) -> tuple[Worth, list[Unit]]:
    """The units that make the model fastest on this machine, and the figures that picked them."""
    context.progress("timing each layer in fp32 and in int8")
    nodes = [(node, unit) for unit in units for node in unit.nodes]
    owners = {name: unit for node, unit in nodes for name in (node.name, name_of(node.outputs[0])) if name}
    before = kernel_times(model, owners, context)
    after = kernel_times(*lowered_copy(model, units, recipe, context), context)
    gains = {unit: before[unit] - after[unit] for unit in units}
    guesses = [Worth.timed(gains, recipe.extents, cost) for cost in _CONVERSION_COSTS]
    offers = dict.fromkeys([tuple(units), *(tuple(worth.best(units)) for worth in guesses)])
    best: tuple[Unit, ...] = ()
    leader = model
    for offer in filter(None, reversed(offers)):
        context.progress(f"timing the model with {len(offer)} of {len(units)} in low precision")
        rival, _ = lowered_copy(model, offer, recipe, context)
        found = timing.compare(context.runtime, leader, rival, context.samples.feeds[0], _TIMING_SECONDS)
        if found.speedup > 1 + timing.NOISE:
            best, leader = offer, rival
    return guesses[-1], list(best)
