"""The one search of all lossy passes: the selection of forms that gains most within the accuracy budget.

Each form has a gain and a noise. Putting a price on noise (a Lagrange multiplier) gives a best selection, and
raising the price gives ever more accurate ones. The search bisects among those by real runs.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from fuser.accuracy.budget import Budget, Score
from fuser.options import Progress
from fuser.rewriting.lowering import Selection
from fuser.tuning.cost_model import CostModel, Option

_PROBE_SAMPLES, _MOST_PROBES = 4, 64
_NEGLIGIBLE = 0.02
"""Of the budget. A group of sites with less noise is not looked into."""
_PRICES = 96
_REFILLS = 3
_SPENT = 0.85
_LIKELY = 0.5
"""Of the budget. A selection with less estimated noise probably fits."""
_NEAR = 0.99
"""A selection with this share of another's gain is as good."""


@dataclass
class Search:
    """Finds the selection that gains most and holds the budget."""

    costs: CostModel
    build: Callable[[Selection], ir.Model]
    budget: Budget
    progress: Progress
    time_left: Callable[[], float]
    """The share of the time limit that is left."""
    judged: list[tuple[Selection, Score]] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    """The error of each site that was tried alone."""
    was_cut_short: bool = False

    def run(self) -> Selection:
        """The best selection that fits; or, once the time is up, the best so far or the next one."""
        if not (fastest := self.costs.best()) or (self._fits(fastest) and self._holds_on_all(fastest)):
            return fastest
        best: Selection = max(
            filter(self._fits, self._without_each_form(fastest)), key=self.costs.gain, default={}
        )
        if best and not self.gains_more(fastest, best) and self._holds_on_all(best):
            return best
        noise = self._noise(fastest)
        for _ in range(1 + _REFILLS):
            steps = [step for step in self._steps(noise) if self.gains_more(step, best)]
            failing, fitting = -1, len(steps)
            while fitting - failing > 1 and self.gains_more(steps[failing + 1], best):
                middle, is_late = (failing + fitting) // 2, not self._has_time()
                if is_late and best:
                    break
                if is_late and failing < 0:  # the first that fits will be the result
                    middle = _first_likely(steps[:middle], noise)
                if self._fits(steps[middle]):
                    fitting, best = middle, steps[middle]
                else:
                    failing = middle
            if (
                failing < 0
                or not self._has_time()
                or (best and self._score(best).risk > _SPENT * self.budget.tolerance)
            ):
                break
            # One large step has left room for smaller ones that come after it.
            if not (added := [option for option in steps[failing].items() if option not in best.items()]):
                break
            noise[max(added, key=noise.__getitem__)] = math.inf
        fitted = [selection for selection, score in self.judged if self.budget.holds(score)]
        return next(filter(self._holds_on_all, sorted(fitted, key=self.costs.gain, reverse=True)), {})

    def gains_more(self, selection: Selection, other: Selection) -> bool:
        """Whether the difference is worth a run."""
        return _NEAR * self.costs.gain(selection) > self.costs.gain(other)

    def _has_time(self) -> bool:
        self.was_cut_short |= self.time_left() <= 0
        return not self.was_cut_short

    def _without_each_form(self, fastest: Selection) -> Iterator[Selection]:
        """The best selection without each form in use, whose noise may be guessed wrongly everywhere."""
        sites = [site for site in self.costs.lowering.sites if site.name in fastest]
        for form in sorted(
            {fastest[site.name] for site in sites if fastest[site.name] != next(iter(site.forms))}
        ):
            if self._has_time() and (
                found := self.costs.best({(site.name, form): math.inf for site in sites})
            ):
                yield found

    def _score(self, selection: Selection) -> Score:
        if not any(each == selection for each, _ in self.judged):
            self.progress(
                f"checking the accuracy with {len(selection)} of {len(self.costs.lowering.sites)} sites"
            )
            self.judged.append((selection, self.budget.judge(self.build(selection))))
        return next(score for each, score in self.judged if each == selection)

    def _fits(self, selection: Selection) -> bool:
        return self.budget.holds(self._score(selection))

    def _holds_on_all(self, selection: Selection) -> bool:
        """Whether the tolerance holds on all samples, and not only the held-out ones, as is checked last."""
        budget = self.budget
        if budget.held_out == budget.all_samples:
            return True
        return budget.judge(self.build(selection), budget.all_samples).error <= budget.tolerance

    def _noise(self, fastest: Selection) -> dict[Option, float]:
        """Estimate each form's noise by sensitivity analysis on ever smaller groups of sites.

        A group's measured noise is divided among its sites in proportion to the pass's guesses.
        """
        sites = self.costs.lowering.sites
        tried = {site.name: fastest.get(site.name, next(iter(site.forms))) for site in sites}
        guesses = {site.name: site.forms[tried[site.name]].noise + 1e-30 for site in sites}
        samples = self.budget.held_out[:: math.ceil(len(self.budget.held_out) / _PROBE_SAMPLES)]
        whole = min(self._score(fastest).noise, 1e6)
        sensitivity = dict.fromkeys(tried, whole / sum(guesses.values()))
        pending: list[tuple[float, Sequence[str]]] = [(-math.inf, list(tried))]
        probes, reserve = 0, max(self.time_left() / 2, 0)
        while pending and probes < _MOST_PROBES and self.time_left() > reserve:
            _, group = heapq.heappop(pending)
            size = math.ceil(len(group) / (4 if probes else 8))
            for part in (group[start : start + size] for start in range(0, len(group), size)):
                self.progress(
                    f"measuring the harm of {part[0]}" + f" and {len(part) - 1} more" * (len(part) > 1)
                )
                score, probes = (
                    self.budget.judge(self.build({name: tried[name] for name in part}), samples),
                    probes + 1,
                )
                sensitivity |= dict.fromkeys(part, score.noise / sum(guesses[name] for name in part))
                if len(part) == 1:
                    self.errors[part[0]] = score.error
                elif score.noise > _NEGLIGIBLE:
                    heapq.heappush(pending, (-score.noise, part))
        return {
            (s.name, name): sensitivity[s.name] * (form.noise + 1e-30)
            for s in sites
            for name, form in s.forms.items()
        }

    def _steps(self, noise: Mapping[Option, float]) -> list[Selection]:
        """Ever more accurate selections, each the best for its noise."""
        # Break ties, so that equal sites return to fp32 one at a time.
        noise = {
            option: each * (1 + 0.01 * rank / len(noise)) for rank, (option, each) in enumerate(noise.items())
        }
        ratios = [
            abs(self.costs.gains[option]) / each for option, each in noise.items() if 0 < each < math.inf
        ]
        ratios = [ratio for ratio in ratios if ratio] or [1.0]
        prices = np.geomspace(min(ratios) / 16, max(ratios) * 2, _PRICES)
        steps: list[Selection] = []
        for price in np.unique([*prices, *np.quantile(ratios, np.linspace(0, 1, _PRICES))]):
            step = self.costs.best({option: price * each for option, each in noise.items()})
            steps += [step] if step and step not in steps[-1:] else []
        return steps


def _first_likely(steps: Sequence[Selection], noise: Mapping[Option, float]) -> int:
    """The index of the first step that probably fits, or else of the one after them all."""
    estimates = (sum(noise[option] for option in step.items()) for step in steps)
    return next((index for index, each in enumerate(estimates) if each <= _LIKELY), len(steps))
