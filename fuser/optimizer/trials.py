"""Copies of a model with some sites lowered, to be timed or judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from fuser.accuracy.budget import Budget
from fuser.graph.names import clone
from fuser.optimizer.builds import Build
from fuser.rewriting.lowering import Applied, Lowering, Selection
from fuser.rewriting.pass_manager import Pass, run_passes


@dataclass
class Trials:
    """Builds candidates from one lowering."""

    build: Build
    """Up to the lossy pass."""
    lowering: Lowering
    later: Sequence[Pass]
    """The passes after it. Those of its own stage run on every trial."""
    variant: int = 0

    def rough(self, selection: Selection) -> tuple[ir.Model, Mapping[str, str]]:
        """A candidate to profile, with quickly rounded weights, and the site of each new node."""
        return self._lowered(selection, True, [each for each in self.later if each.stage == "precision"])

    def fitted(self, selection: Selection) -> ir.Model:
        """A candidate to judge for accuracy, with the weights that the result would have."""
        return self._lowered(selection, False, [each for each in self.later if each.stage == "precision"])[0]

    def finished(self, selection: Selection) -> ir.Model:
        """A candidate to time as a whole: quickly rounded weights, and all the later passes."""
        return self._lowered(selection, True, self.later)[0]

    def applied(self, selection: Selection, rough: bool) -> tuple[ir.Model, Applied]:
        """A copy with the selection lowered, before any later pass."""
        model = clone(self.build.model)
        found = self.lowering.apply(model, selection, self.variant, rough)
        return model, found if isinstance(found, Applied) else Applied(found)

    def layers(self, selection: Selection) -> int:
        return sum(site.layers for site in self.lowering.sites if site.name in selection)

    def pick_variant(self, selection: Selection, budget: Budget) -> None:
        """Take the variant with the least noise."""

        def noise(variant: int) -> float:
            self.build.context.progress(f"trying ranges ({variant + 1} of {self.lowering.variants})")
            self.variant = variant
            return budget.judge(self.rough(selection)[0]).noise

        self.variant = min(range(self.lowering.variants), key=noise) if self.lowering.variants > 1 else 0

    def _lowered(
        self, selection: Selection, rough: bool, passes: Sequence[Pass]
    ) -> tuple[ir.Model, Mapping[str, str]]:
        model, applied = self.applied(selection, rough)
        run_passes(model, passes, self.build.context.quiet(self.build.context.decisions.replayed()))
        return model, applied.owners
