"""The report's account of a lossy job: what was lowered, why the rest was not, and what more would cost."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from fuser.accuracy.budget import Score
from fuser.errors import RunError
from fuser.graph.queries import label
from fuser.optimizer.builds import Build
from fuser.optimizer.lossy import Attempt, LossyJob
from fuser.reporting.report import TradeOff
from fuser.rewriting.lowering import Lowering, Selection, Site

_MOST_TRADE_OFFS = 3


@dataclass(frozen=True)
class Account:
    """Explains one attempt."""

    job: LossyJob
    attempt: Attempt

    @property
    def why_nothing(self) -> str:
        """Why no site was lowered, or nothing if one was."""
        attempt, precision = self.attempt, self.job.precision
        if attempt.selection:
            return ""
        if attempt.trials is None:
            return f"it could not be calibrated: {attempt.failure}"
        if not (lowering := attempt.trials.lowering).sites:
            return next(iter(lowering.notes), f"no layer has a form in {precision}").rstrip(".")
        if attempt.refused:
            return f"the chosen layers could not be written in {precision}"
        if attempt.findings is None:
            return "the plan lowers nothing"
        if attempt.findings.paying:
            return "the accuracy budget admits no layer"
        return f"no layer is faster in {precision}"

    def accepted(self) -> Build:
        """The low-precision build, with the lossy pass's record and notes filled in."""
        attempt = self.attempt
        assert attempt.trials is not None
        lowering, context = attempt.trials.lowering, attempt.build.context
        record = context.records[self.job.lossy_pass.name]
        record.rewrites += len(attempt.selection)
        record.details |= self._details(lowering)
        if self._was_cut_short:
            context.notes.append("The search reached its --time-limit, and took the best selection so far.")
        context.notes += [self._tally(lowering), *lowering.notes]
        return attempt.build

    def withdrawn(self, fp32: Build, objection: str) -> Build:
        """The fp32 build, with the lossy pass's record, its decisions and the reason copied into it."""
        name, trials, lowered = self.job.lossy_pass.name, self.attempt.trials, self.attempt.build.context
        record = fp32.context.records[name] = lowered.records[name]
        record.rewrites = 0
        record.details |= self._details(trials.lowering) if trials else {}
        record.details["kept_in_fp32"] = {
            **record.details.get("kept_in_fp32", {}),
            **dict.fromkeys(record.details.pop("forms", {}), objection),
        }
        fp32.context.notes.append(f"The model stays in fp32: {objection.rstrip('.')}.")
        if lowered.options.convert_io:
            fp32.context.notes.append("Its inputs and outputs keep their types too, despite --convert-io.")
        searches = {key: each for key, each in lowered.decisions.made.items() if each.default is None}
        fp32.context.decisions.made |= searches
        return fp32

    def trade_offs(self, result: ir.Model, speedup: float | None, is_withdrawn: bool) -> list[TradeOff]:
        """The speed and error of the result, and of faster Pareto-optimal selections over the budget."""
        findings, trials, budget = self.attempt.findings, self.attempt.trials, self.job.budget
        if trials is None or findings is None or (search := findings.search) is None:
            return []
        own, front = {} if is_withdrawn else self.attempt.selection, self.refused(is_withdrawn)
        shown = front[:: math.ceil(len(front) / _MOST_TRADE_OFFS) or 1][::-1]
        error = next((score.error for each, score in search.judged if each == own), 0.0)
        points, time = (
            [TradeOff(trials.layers(own), error, budget.tolerance, speedup)],
            self.job.environment.time,
        )
        for selection, score in shown:
            with suppress(RunError):  # a selection that does not load is no offer
                ratio = speedup and speedup * time(result, trials.finished(selection), 0.05).latency.speedup
                points.append(TradeOff(trials.layers(selection), score.error, _rounded_up(score.risk), ratio))
        return points

    def refused(self, is_withdrawn: bool) -> list[tuple[Selection, Score]]:
        """The Pareto-optimal selections over the budget that beat the result, the fastest first."""
        findings, budget = self.attempt.findings, self.job.budget
        if findings is None or (search := findings.search) is None:
            return []
        gain, own = search.costs.gain, {} if is_withdrawn else self.attempt.selection
        over = [each for each in search.judged if not budget.holds(each[1]) and math.isfinite(each[1].risk)]
        front = [a for a in over if not any(gain(b[0]) > gain(a[0]) and b[1].risk <= a[1].risk for b in over)]
        faster = (each for each in front if search.gains_more(each[0], own))
        return sorted(faster, key=lambda each: -gain(each[0]))

    @property
    def _was_cut_short(self) -> bool:
        findings = self.attempt.findings
        return bool(findings and findings.search and findings.search.was_cut_short)

    def _tally(self, lowering: Lowering) -> str:
        """How many layers are in each precision."""
        selection, asked, counts = self.attempt.selection, self.job.precision, Counter[str]()
        for site in (site for site in lowering.sites if site.name in selection):
            counts[site.forms[selection[site.name]].precision or asked] += site.layers
        hint = " --report says why the others are not." * (counts.total() < lowering.layers)
        others = "".join(f", and {count} in {each}" for each, count in counts.items() if each != asked)
        return f"{counts[asked]} of {lowering.layers} layers are in {asked}{others}.{hint}"

    def _details(self, lowering: Lowering) -> dict[str, object]:
        """The form of each node, or else why it stays in fp32 and what that costs."""
        selection, findings = self.attempt.selection, self.attempt.findings
        milliseconds = findings.milliseconds if findings else {}
        kept, forms = {label(node): why for node, why in lowering.kept.items()}, dict[str, str]()
        costs = {name: milliseconds.get(name, 0) for name in kept}
        for site in lowering.sites:
            if site.name in selection:
                forms |= dict.fromkeys(map(label, site.nodes), selection[site.name])
            else:
                kept |= dict.fromkeys(map(label, site.nodes), self._why_kept(site))
                costs[label(site.nodes[0])] = milliseconds.get(site.name, 0)
        return {
            "layer_errors": self.attempt.errors,
            "kept_in_fp32": kept,
            "forms": forms,
            "fp32_milliseconds": {name: round(cost, 4) for name, cost in costs.items() if cost},
        }

    def _why_kept(self, site: Site) -> str:
        if site.name in self.attempt.refused:
            return f"it could not be written in {self.job.precision}"
        if (findings := self.attempt.findings) is None:
            return "the plan keeps it in fp32"
        if site.name in findings.paying:
            return "the accuracy budget has no room for it"
        if findings.milliseconds:
            return "it is faster in fp32, with conversions"
        return "no lowered layer is beside it"


def _rounded_up(number: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / unit) * unit:.2g}")
