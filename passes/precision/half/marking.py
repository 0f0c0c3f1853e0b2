"""Decides which nodes stay in fp32, and why."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypedDict

from fuser import Context, DataType, Model, Node, RunError, clone, walk
from fuser.accuracy.search import search

from .conversion import convert, key_of
from .islands import around_layers, in_groups, weight_count
from .ranges import Ranges
from .sensitive import before_steps, sensitive_nodes
from .signatures import computes_floats, half_signature


class Marks(TypedDict):
    """By `key_of`, as plain data for the plan."""

    kept: dict[str, str]
    errors: dict[str, float]


class Marking:
    def __init__(self, model: Model, half: DataType, context: Context) -> None:
        self._model, self._half, self._context = model, half, context
        self.nodes = [node for node in walk(model.graph) if computes_floats(node)]
        self.signatures = {
            node: found for node in self.nodes if (found := half_signature(node, half, context))
        }
        self._reasons: dict[Node, str] = {}
        self._runs = True

    def guard(self) -> None:
        """Keep in fp32 what must stay there, whatever a plan says."""
        ranges = Ranges(self._half)
        self._context.progress("observing the range of each tensor")
        try:
            ranges.observe(self._model, self._context)
        except RunError:
            self._runs = False
            self._context.notes.append(
                "The model does not run here, so only the default blocklist guards it."
            )
        self._keep_by_rule(ranges)
        self._keep_what_does_not_load()
        if self._runs:
            self._keep_what_moves_sizes()

    def decide(self) -> Marks:
        errors = self._keep_the_most_harmful() if self._runs else {}
        self._keep_what_does_not_load()
        return {"kept": self.kept, "errors": errors}

    def adopt(self, marks: Marks) -> None:
        self._keep({node: marks["kept"].get(key_of(node), "") for node in self._candidates})

    @property
    def kept(self) -> dict[str, str]:
        return {key_of(node): self._reasons[node] for node in self.nodes if node in self._reasons}

    def convert(self, model: Model, nodes: Iterable[Node]) -> Model:
        """Convert these nodes in the model or in a copy of it."""
        marked = {key_of(node): self.signatures[node] for node in nodes}
        convert(model, marked, self._half, self._context.options.convert_io)
        return model

    @property
    def _candidates(self) -> list[Node]:
        return [node for node in self.nodes if node not in self._reasons]

    def _keep(self, reasons: Mapping[Node, str]) -> None:
        self._reasons |= {node: reason for node, reason in reasons.items() if reason}
        isolated = set(self._candidates) - around_layers(self._candidates)
        self._reasons |= dict.fromkeys(isolated, "no weighted layer next to it computes in half")

    def _keep_by_rule(self, ranges: Ranges) -> None:
        blocklist, target = self._context.blocklist, self._context.target
        sensitive = sensitive_nodes(self._model, ranges.fits, blocklist.allows)
        unsupported = f"the opset or --target {target.name} lacks it in {self._half.name.lower()}"

        def reason(node: Node) -> str:
            if found := blocklist.blocks(node) or sensitive.get(node):
                return found
            return ranges.objection(node, self.signatures[node]) if node in self.signatures else unsupported

        self._keep({node: reason(node) for node in self.nodes})

    def _keep_what_does_not_load(self) -> None:
        """Bisect for the nodes at which onnxruntime refuses a valid half graph, or crashes on it."""

        def fails(nodes: Sequence[Node]) -> bool:
            try:
                self._context.runtime.load(self._trial(nodes))
            except RunError:
                return True
            return False

        while (nodes := self._candidates) and fails(nodes) and not fails([]):
            count = bisect_left(range(len(nodes)), True, key=lambda count: fails(nodes[:count]))
            self._keep({nodes[count - 1]: "onnxruntime does not load it in half"})

    def _keep_what_moves_sizes(self) -> None:
        """Where a rounded number sets an output's size, any layer before it fails now and then.

        The search would take that for the fault of a few layers, and other inputs would show the rest.
        """
        budget, upstream = self._context.budget, before_steps(self._model)
        suspects = [node for node in self._candidates if node in upstream]
        if suspects and math.isinf(budget.judge(self._trial(suspects), budget.all_samples).error):
            self._keep(dict.fromkeys(suspects, "it leads to a rounded number that half would change"))

    def _keep_the_most_harmful(self) -> dict[str, float]:
        groups = {key_of(group[0]): group for group in in_groups(self._candidates)}
        nodes, weights = len(self._candidates), sum(map(weight_count, self._candidates)) or 1
        # What keeping a group in fp32 costs: its share of the nodes, and its share of the file.
        costs = {
            key: len(each) / nodes + sum(map(weight_count, each)) / weights for key, each in groups.items()
        }

        def members(keys: Iterable[str]) -> list[Node]:
            return [node for key in keys for node in groups[key]]

        def retreat(noise: Mapping[str, float]) -> Sequence[Collection[str]]:
            harmless_first = sorted(noise, key=lambda key: noise[key] / costs[key])
            return [harmless_first[:count] for count in reversed(range(1, len(noise)))]

        context = self._context
        outcome = search(
            list(groups),
            lambda keys: self._trial(members(keys)),
            context.budget,
            context.progress,
            retreat=retreat,
        )
        harmful = members(groups.keys() - set(outcome.lowered))
        self._keep(dict.fromkeys(harmful, "the accuracy budget has no room for it"))
        return outcome.errors

    def _trial(self, nodes: Iterable[Node]) -> Model:
        return self.convert(clone(self._model), nodes)
