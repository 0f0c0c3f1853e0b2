"""The lossy part of a job: time what a lossy pass offers, search within the budget, and apply the answer."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.accuracy.budget import Budget
from fuser.accuracy.calibrator import Calibrator
from fuser.errors import InputError, RunError
from fuser.files import stored_bytes
from fuser.graph.queries import label
from fuser.optimizer.builds import Build, BuildEnvironment
from fuser.optimizer.outcome import FIRST, FP32, Outcome, selection_of
from fuser.optimizer.search import Search
from fuser.optimizer.trials import Trials
from fuser.rewriting.choices import Decisions, rule_of
from fuser.rewriting.lowering import Selection
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.tuning.cost_model import CostModel
from fuser.tuning.site_times import time_sites

_SMALLER = 0.8
_RETIMING_SHARE = 0.12
"""Of the time limit."""


@dataclass(frozen=True)
class Findings:
    """What timing and searching found. A job that follows a plan has none."""

    milliseconds: Mapping[str, float]
    """In fp32, by the name of a site or of a node that is kept. Empty if nothing was timed."""
    paying: Selection
    """The best selection, accuracy aside."""
    search: Search | None
    """None without samples, or if nothing pays."""


@dataclass
class Attempt:
    """A low-precision build, and how it came about."""

    build: Build
    failure: str = ""
    """Why the model did not run for calibration."""
    trials: Trials | None = None
    findings: Findings | None = None
    selection: Selection = field(default_factory=dict)
    """What is lowered in the build."""
    refused: Collection[str] = ()
    """The sites that were chosen, but could not be written."""
    errors: Mapping[str, float] = field(default_factory=dict)
    """By node, the error that it causes alone."""


class LossyJob:
    """Makes the low-precision build of a job."""

    def __init__(
        self,
        environment: BuildEnvironment,
        passes: Sequence[Pass],
        original: ir.Model,
        blocklist: Blocklist,
        is_timed: bool,
    ) -> None:
        self.lossy_pass, *others = (each for each in passes if each.lossy)
        if others:
            raise InputError(
                f"only one lossy pass can run, not both {self.lossy_pass.name} and {others[0].name}"
            )
        end = passes.index(self.lossy_pass) + 1
        self._earlier, self._later = passes[:end], passes[end:]
        options, precisions = environment.options, self.lossy_pass.precisions
        # A lossy pass that is named needs no --precision.
        self.precision = options.precision if options.precision in precisions else precisions[0]
        options = replace(options, precision=self.precision)
        self.environment = replace(environment, options=options)
        self.budget = Budget(original, options, environment.runtime, environment.samples, self.precision)
        self._blocklist, self._is_timed = blocklist, is_timed
        self._deadline = time.perf_counter() + options.time_limit

    def run(self, fp32: Build) -> Attempt:
        """Build from the prepared model again, since some exact rewrites suit only fp32."""
        build = self.environment.build(self._earlier, fp32.context.decisions.timed_only(), traced=True)
        try:
            if self._is_timed and not build.context.decisions.is_planned(self.lossy_pass.name):
                build = self._retimed(build)
            return self._lowered(self._offered(build))
        except RunError as error:
            return Attempt(build, str(error))

    def slowness(self, fp32: Build, attempt: Attempt) -> str:
        """An objection, if a result that is meant to beat the fp32 one is neither faster nor smaller."""
        if attempt.trials is None or not attempt.trials.lowering.is_for_speed:
            return ""
        build = attempt.build

        def objection() -> str:
            if not self._is_timed:
                return ""
            found = self.environment.time(fp32.model, build.model)
            is_smaller = stored_bytes(build.model) < _SMALLER * stored_bytes(fp32.model)
            pays = found.faster or (is_smaller and not found.slower)
            return "" if pays else f"in {self.precision} it ran at {found.speedup:.2f}x of its speed here"

        return build.context.decisions.recall(f"{self.lossy_pass.name}-slowness", str, objection)

    def draft(self, decisions: Decisions) -> ir.Model:
        """A model to time, with the selection in the `decisions`, or else every site in its first form."""
        trials = self._offered(self.environment.build(self._earlier, decisions), rough=True)
        every_site = Outcome(forms={}, others=FIRST, variant=0, errors={}, calibrated=False)
        outcome = decisions.recall(self.lossy_pass.name, Outcome, lambda: every_site)
        return trials.finished(selection_of(outcome, trials.lowering))

    def at_full_range(self, trials: Trials) -> Trials:
        """The same trials, as `--full-range-weights` would make them."""
        context = trials.build.context.quiet(trials.build.context.decisions.replayed())
        context.options = replace(context.options, full_range_weights=True)
        return replace(self._offered(replace(trials.build, context=context)), variant=trials.variant)

    def _offered(self, build: Build, rough: bool = False) -> Trials:
        environment, offer = self.environment, self.lossy_pass.lowering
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
        environment, made = self.environment, build.context.decisions.made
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

    def _lowered(self, trials: Trials) -> Attempt:
        """Apply the plan's selection or else the search's, without the sites that the pass refuses."""
        lowering, context = trials.lowering, trials.build.context
        attempt = Attempt(trials.build, trials=trials)

        def searched() -> Outcome:
            outcome, attempt.findings = self._searched(trials)
            return outcome

        outcome = context.decisions.recall(self.lossy_pass.name, Outcome, searched)
        needs_samples = lowering.is_for_speed or lowering.is_fitted
        if outcome["calibrated"] and needs_samples and not self.environment.samples.real:
            raise InputError("this plan was calibrated on samples, so give its --samples again")
        trials.variant, attempt.errors = outcome["variant"] % lowering.variants, outcome["errors"]
        selection = selection_of(outcome, lowering)
        while selection:
            model, applied = trials.applied(selection, rough=False)
            if not (refused := selection.keys() & applied.refused):
                run_passes(model, self._later, context)
                attempt.build = Build(model, [*self._earlier, *self._later], context)
                attempt.selection = selection
                break
            attempt.refused = {*attempt.refused, *refused}
            selection = {name: form for name, form in selection.items() if name not in refused}
        return attempt

    def _searched(self, trials: Trials) -> tuple[Outcome, Findings]:
        lowering, environment, context = trials.lowering, self.environment, trials.build.context
        costs, milliseconds = CostModel.untimed(lowering), dict[str, float]()
        if self._is_timed and lowering.is_for_speed and lowering.sites and context.target.is_cpu:
            costs, milliseconds = time_sites(trials.build.model, lowering, trials.rough, context)
        paying = selection = costs.best()
        search, errors = None, {}
        if environment.samples.real and paying:
            trials.pick_variant(paying, self.budget)
            search = Search(costs, trials.fitted, self.budget, environment.progress, self._time_left)
            selection = search.run()
            errors = {
                label(site.nodes[0]): search.errors[site.name]
                for site in lowering.sites
                if site.name in search.errors
            }
        outcome = Outcome(
            forms=dict(selection),
            others=FP32,
            variant=trials.variant,
            errors=errors,
            calibrated=environment.samples.real,
        )
        return outcome, Findings(milliseconds, paying, search)

    def _time_left(self) -> float:
        return (self._deadline - time.perf_counter()) / max(self.environment.options.time_limit, 1e-9)
