"""The lossy part of a job: time what a lossy pass offers, search within the budget, and account for it."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypedDict

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.accuracy.budget import Budget
from fuser.accuracy.calibrator import Calibrator
from fuser.errors import InputError, RunError
from fuser.files import stored_bytes
from fuser.graph.names import clone
from fuser.graph.queries import label, name_of
from fuser.optimizer.builds import Build, BuildEnvironment
from fuser.optimizer.search import Search
from fuser.optimizer.trials import Trials
from fuser.reporting.report import TradeOff
from fuser.rewriting.choices import rule_of
from fuser.rewriting.lowering import Lowering, Selection
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.tuning.cost_model import CostModel
from fuser.tuning.site_times import time_sites

FP32, FIRST = "fp32", "first"
"""In a plan, these stand for no form and for a site's first one."""
_MOST_TRADE_OFFS = 3
_SMALLER = 0.8
_RETIMING_SHARE = 0.12
"""Of the time limit."""


class Outcome(TypedDict):
    """A search's answer, as a plan holds it."""

    forms: dict[str, str]
    """By the name of a site, or of one of its tensors."""
    others: str
    """The form of every other site."""
    variant: int
    errors: dict[str, float]
    """By node, the error that it causes alone."""
    calibrated: bool


class LossyJob:
    """Makes the low-precision build of a job, and its part of the report."""

    def __init__(
        self, environment: BuildEnvironment, original: ir.Model, blocklist: Blocklist, is_timed: bool
    ) -> None:
        self._environment, self._original, self._blocklist, self._is_timed = (
            environment,
            original,
            blocklist,
            is_timed,
        )
        self._deadline = time.perf_counter() + environment.options.time_limit
        self.objection = ""
        """Why nothing was lowered."""
        self._trials: Trials | None = None
        self._search: Search | None = None
        self._selection: Selection = {}
        self._milliseconds: Mapping[str, float] = {}
        self._paying: Selection | None = None
        self._refused: set[str] = set()

    def build(self, passes: Sequence[Pass], fp32: Build) -> Build:
        """Make the low-precision build from the prepared model, since some exact rewrites suit only fp32."""
        environment, lossy = self._environment, [each for each in passes if each.lossy]
        if len(lossy) > 1:
            raise InputError(f"only one lossy pass can run, not both {lossy[0].name} and {lossy[1].name}")
        self._pass, at = lossy[0], passes.index(lossy[0])
        # A lossy pass that is named needs no --precision.
        self.precision = (
            environment.options.precision
            if environment.options.precision in lossy[0].precisions
            else lossy[0].precisions[0]
        )
        self._environment = environment = replace(
            environment, options=replace(environment.options, precision=self.precision)
        )
        self.budget = Budget(
            self._original, environment.options, environment.runtime, environment.samples, self.precision
        )
        self._later = passes[at + 1 :]
        build = environment.build(passes[: at + 1], fp32.context.decisions.timed_only(), traced=True)
        try:
            if self._is_timed and not build.context.decisions.is_planned(self._pass.name):
                build = self._retimed(build)
            self._lower(build)
        except RunError as error:
            self.objection = f"it could not be calibrated: {error}"
        run_passes(build.model, self._later, build.context)
        return replace(build, passes=passes)

    def _offered(self, build: Build, rough: bool = False) -> Trials:
        environment, offer = self._environment, self._pass.lowering
        assert offer is not None
        calibrator = Calibrator(
            self._blocklist,
            self.budget,
            environment.runtime,
            environment.samples,
            environment.progress,
            rough,
        )
        return Trials(build, offer(build.model, build.context, calibrator), self._later)

    def _retimed(self, build: Build) -> Build:
        """Flip each rule's choices in turn on the lowered model, where they may weigh otherwise."""
        environment, made = self._environment, build.context.decisions.made
        rules = dict.fromkeys(rule_of(key) for key in made)
        if not rules or not (trials := self._offered(build, rough=True)).lowering.is_for_speed:
            return build
        leader = trials.rough(CostModel.untimed(trials.lowering).best())[0]
        for rule in sorted(
            rules, key=lambda rule: -sum(e.stake for k, e in made.items() if rule_of(k) == rule)
        ):
            if self._time_left() < 1 - _RETIMING_SHARE:
                break
            rival = environment.build(build.passes, build.context.decisions.flipped(rule))
            trials = self._offered(rival, rough=True)
            model = trials.rough(CostModel.untimed(trials.lowering).best())[0]
            if environment.time(leader, model, resolution=None).faster:
                build, leader = rival, model
        return build

    def _lower(self, build: Build) -> None:
        self._trials = trials = self._offered(build)
        lowering, context = trials.lowering, build.context
        outcome = context.decisions.recall(self._pass.name, Outcome, partial(self._searched, trials))
        needs_samples = lowering.is_for_speed or lowering.is_fitted
        if outcome["calibrated"] and needs_samples and not self._environment.samples.real:
            raise InputError("this plan was calibrated on samples, so give its --samples again")
        self._selection = selection = _selection_of(outcome, lowering)
        trials.variant = outcome["variant"] % lowering.variants
        while selection:
            lowered = clone(build.model)
            lowering.apply(lowered, selection, trials.variant, rough=False)
            if not (refused := selection.keys() & lowering.refused):
                trials.build, build.model = replace(build), lowered
                break
            self._refused |= refused
            self._selection = selection = {name: selection[name] for name in selection if name not in refused}
        record = context.records[self._pass.name]
        record.details |= {"layer_errors": outcome["errors"], **self._account(lowering)}
        if not selection:
            self.objection = self._why_nothing(lowering)
            return
        record.rewrites += len(selection)
        context.notes += [self._tally(lowering), *lowering.notes]

    def _tally(self, lowering: Lowering) -> str:
        """How many layers are in each precision."""
        counts = Counter[str]()
        for site in (site for site in lowering.sites if site.name in self._selection):
            counts[site.forms[self._selection[site.name]].precision or self.precision] += site.layers
        hint = " --report says why the others are not." * (counts.total() < lowering.layers)
        asked = counts.pop(self.precision, 0)
        others = "".join(f", and {count} in {precision}" for precision, count in counts.items())
        return f"{asked} of {lowering.layers} layers are in {self.precision}{others}.{hint}"

    def _searched(self, trials: Trials) -> Outcome:
        lowering, environment, context = trials.lowering, self._environment, trials.build.context
        costs = CostModel.untimed(lowering)
        if self._is_timed and lowering.is_for_speed and lowering.sites and context.target.is_cpu:
            times = time_sites(trials.build.model, lowering, trials.rough, context)
            costs, self._milliseconds = times.costs, times.milliseconds
        self._paying = selection = costs.best()
        errors = {}
        if environment.samples.real and selection:
            trials.pick_variant(selection, self.budget)
            self._search = search = Search(
                costs, trials.fitted, self.budget, environment.progress, self._time_left
            )
            selection = search.run()
            errors = {
                label(site.nodes[0]): search.errors[site.name]
                for site in lowering.sites
                if site.name in search.errors
            }
            if search.was_cut_short:
                context.notes.append(
                    "The search reached its --time-limit, and took the best selection so far."
                )
        return {
            "forms": dict(selection),
            "others": FP32,
            "variant": trials.variant,
            "errors": errors,
            "calibrated": environment.samples.real,
        }

    def _time_left(self) -> float:
        return (self._deadline - time.perf_counter()) / max(self._environment.options.time_limit, 1e-9)

    def _account(self, lowering: Lowering) -> dict[str, object]:
        """For the report: the form of each node, or else why it stays in fp32 and what that costs."""
        kept, forms = {label(node): why for node, why in lowering.kept.items()}, dict[str, str]()
        costs = {label(node): _time_of(node, self._milliseconds) for node in lowering.kept}
        for site in lowering.sites:
            if site.name in self._selection:
                forms |= dict.fromkeys(map(label, site.nodes), self._selection[site.name])
                continue
            if site.name in self._refused:
                why = f"it could not be written in {self.precision}"
            elif self._paying is None:
                why = "the plan keeps it in fp32"
            elif site.name in self._paying:
                why = "the accuracy budget has no room for it"
            else:
                why = (
                    "it is faster in fp32, with conversions"
                    if self._milliseconds
                    else "no lowered layer is beside it"
                )
            kept |= dict.fromkeys(map(label, site.nodes), why)
            costs[label(site.nodes[0])] = self._milliseconds.get(site.name, 0)
        return {
            "kept_in_fp32": kept,
            "forms": forms,
            "fp32_milliseconds": {n: round(t, 4) for n, t in costs.items() if t},
        }

    def _why_nothing(self, lowering: Lowering) -> str:
        if not lowering.sites:
            return next(iter(lowering.notes), f"no layer has a form in {self.precision}").rstrip(".")
        if self._refused:
            return f"the chosen layers could not be written in {self.precision}"
        if self._paying is None:
            return "the plan lowers nothing"
        if self._search and self._search.was_cut_short:
            return "the time ran out before anything fitted the accuracy budget"
        return (
            "the accuracy budget admits no layer"
            if self._paying
            else f"no layer is faster in {self.precision}"
        )

    def slowness(self, fp32: Build, build: Build) -> str:
        """An objection, if a result that is meant to beat the fp32 one is neither faster nor smaller."""
        if self._trials is None or not self._trials.lowering.is_for_speed:
            return ""

        def objection() -> str:
            if not self._is_timed:
                return ""
            found = self._environment.time(fp32.model, build.model)
            is_smaller = stored_bytes(build.model) < _SMALLER * stored_bytes(fp32.model)
            pays = found.faster or (is_smaller and not found.slower)
            return "" if pays else f"in {self.precision} it ran at {found.speedup:.2f}x of its speed here"

        return build.context.decisions.recall(f"{self._pass.name}-slowness", str, objection)

    def withdrawn(self, fp32: Build, lowered: Build, objection: str) -> Build:
        """Fall back on the fp32 build, and copy into it the lossy pass's record and the reason."""
        record = fp32.context.records[self._pass.name] = lowered.context.records[self._pass.name]
        record.details["kept_in_fp32"] = {
            **record.details.get("kept_in_fp32", {}),
            **dict.fromkeys(record.details.pop("forms", {}), objection),
        }
        record.rewrites = 0
        fp32.context.notes.append(f"The model stays in fp32: {objection}.")
        if self._environment.options.convert_io:
            fp32.context.notes.append("Its inputs and outputs keep their types too, despite --convert-io.")
        searches = {key: each for key, each in lowered.context.decisions.made.items() if each.default is None}
        fp32.context.decisions.made |= searches
        return fp32

    def trade(self, result: ir.Model, speedup: float | None, is_withdrawn: bool) -> list[TradeOff]:
        """The speed and error of the result, and of faster Pareto-optimal selections over the budget."""
        search, trials = self._search, self._trials
        if search is None or trials is None:
            return []
        gain, own = search.costs.gain, {} if is_withdrawn else self._selection
        refused = [
            each for each in search.judged if not self.budget.holds(each[1]) and math.isfinite(each[1].risk)
        ]
        front = [
            a for a in refused if not any(gain(b[0]) > gain(a[0]) and b[1].risk <= a[1].risk for b in refused)
        ]
        front = sorted((each for each in front if gain(each[0]) > gain(own)), key=lambda each: -gain(each[0]))
        shown = front[:: math.ceil(len(front) / _MOST_TRADE_OFFS) or 1][::-1]
        error = next((score.error for each, score in search.judged if each == own), 0.0)
        points = [TradeOff(trials.layers(own), error, self.budget.tolerance, speedup)]
        for selection, score in shown:
            ratio = (
                speedup
                and speedup * self._environment.time(result, trials.finished(selection), 0.05).latency.speedup
            )
            points.append(TradeOff(trials.layers(selection), score.error, _rounded_up(score.risk), ratio))
        return points


def _selection_of(outcome: Outcome, lowering: Lowering) -> Selection:
    """Map a search's stored outcome onto the sites that the pass offers now."""
    selection = {}
    for site in lowering.sites:
        names = [site.name, *(name_of(node.outputs[0]) for node in site.nodes)]
        form = next((outcome["forms"][name] for name in names if name in outcome["forms"]), outcome["others"])
        if form != FP32:
            selection[site.name] = form if form in site.forms else next(iter(site.forms))
    return selection


def _time_of(node: ir.Node, milliseconds: Mapping[str, float]) -> float:
    return milliseconds.get(label(node), 0) + milliseconds.get(f"{name_of(node.outputs[0])}_nchwc", 0)


def _rounded_up(number: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / unit) * unit:.2g}")
