"""What each form of each site gains, what conversions cost, and the selection that gains most in all."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fuser.rewriting.lowering import Lowering, Selection, Site

type Option = tuple[str, str]
"""A site's name, and one of its forms."""

_NEVER = 1e15
_RESOLUTION = 1e9  # networkx needs whole capacities
_SIZE_GAIN = 0.1
"""The share of the time that all the bytes are worth, for a site that only makes the file smaller."""


@dataclass(frozen=True)
class CostModel:
    """Estimates what a selection gains over fp32."""

    lowering: Lowering
    gains: Mapping[Option, float]
    """As a share of the fp32 model's time, or of its size."""
    conversions: Mapping[int, float] = field(default_factory=dict)
    """The cost of each link's way into or out of the narrow type, by its position."""

    @staticmethod
    def untimed(lowering: Lowering) -> CostModel:
        """A cost model without timing, in which a layer gains by the bytes that it saves.

        A site between layers gains nothing itself, so it is lowered only to save conversions.
        """
        total = _most_saved(lowering)
        count, gains = len(lowering.sites), {}
        for site in lowering.sites:
            for rank, (name, form) in enumerate(site.forms.items()):
                worth = (form.saved_bytes / total + 1 / count) / (1 + rank * lowering.is_for_speed / 2)
                gains[site.name, name] = worth if site.layers or not lowering.links else -1e-8 * (1 + rank)
        return CostModel(lowering, gains, dict.fromkeys(range(len(lowering.links)), 1e-6))

    @staticmethod
    def timed(
        lowering: Lowering, gains: Mapping[Option, float], per_call: float, per_element: float
    ) -> CostModel:
        for_size = {
            (site.name, name): _SIZE_GAIN * (1 + form.saved_bytes) / _most_saved(lowering)
            for site in lowering.sites
            if site.is_for_size
            for name, form in site.forms.items()
        }
        costs = {index: per_call + per_element * link.elements for index, link in enumerate(lowering.links)}
        return CostModel(lowering, {**gains, **for_size}, costs)

    def gain(self, selection: Selection) -> float:
        total = sum(self.gains[option] for option in selection.items())
        for index, link in enumerate(self.lowering.links):
            written, *read = (
                site is not None and site.name in selection for site in (link.writer, *link.readers)
            )
            if any(each != written for each in read):
                total -= self.conversions[index] * (link.conversion_factor if written else 1)
        return total

    def best(self, penalties: Mapping[Option, float] | None = None) -> Selection:
        """The selection with the largest gain, less conversions and penalties."""
        values, forms = {}, {}
        for site in self.lowering.sites:
            options = {
                form: self.gains[site.name, form] - (penalties or {}).get((site.name, form), 0)
                for form in site.forms
            }
            forms[site] = max(options, key=options.__getitem__)
            values[site] = options[forms[site]]
        chosen = (
            self._minimum_cut(values)
            if self.lowering.links
            else {site for site in values if values[site] > 0}
        )
        return {site.name: form for site, form in forms.items() if site in chosen}

    def _minimum_cut(self, values: Mapping[Site, float]) -> set[Site]:
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(("narrow", "fp32"))

        def connect(tail: object, head: object, cost: float) -> None:
            """The cost of having the tail in the narrow type and the head in fp32."""
            before = graph.get_edge_data(tail, head, {"capacity": 0})["capacity"]
            graph.add_edge(tail, head, capacity=before + round(min(cost * _RESOLUTION, _NEVER)))

        for site, value in values.items():
            connect("narrow", site, max(value, 0))
            connect(site, "fp32", max(-value, 0))
        for index, link in enumerate(self.lowering.links):
            # A tensor is converted once, however many read it.
            writer, entering, leaving = link.writer or "fp32", (index, "in"), (index, "out")
            connect(entering, writer, self.conversions[index])
            connect(writer, leaving, self.conversions[index] * link.conversion_factor)
            for reader in link.readers:
                connect(leaving, reader or "fp32", math.inf)
                if reader:
                    connect(reader, entering, math.inf)
        graph.remove_edges_from(list(graph.out_edges("fp32")))
        # The side of the sink is the smallest one, so the graph is reversed to settle ties for fp32.
        chosen: set[Site] = nx.minimum_cut(graph.reverse(copy=False), "fp32", "narrow")[1][1]
        return chosen


def _most_saved(lowering: Lowering) -> int:
    return sum(max(form.saved_bytes for form in site.forms.values()) for site in lowering.sites) or 1
