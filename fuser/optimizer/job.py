"""One optimization from end to end: build, verify, time, and leave out what is wrong or slow."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.errors import CheckError, PassFailure, RunError
from fuser.files import as_stored
from fuser.files.save import stored_bytes
from fuser.graph.last_token import with_last_token
from fuser.graph.names import clone
from fuser.graph.queries import walk
from fuser.optimizer import lossy
from fuser.optimizer.plan import Plan
from fuser.optimizer.prepare import prepare
from fuser.options import Options, Progress
from fuser.reporting.report import ModelSize, Report
from fuser.rewriting.choices import Decision, Decisions, overruled
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.runtime import Runtime, cpu_name, runtime_version, timing
from fuser.samples import Samples
from fuser.targets import TARGETS
from fuser.text import printable
from fuser.tuning import Tuner, confirmed
from fuser.verify.check import Verifier
from fuser.verify.verdict import Verdict

_TIMING_SECONDS = 2.0
_SECONDS_FOR_REGIONS, _SECONDS_FOR_CONFIRMING = 25.0, 12.0


@dataclass
class Build:
    """A model with the passes and decisions that made it."""

    model: ir.Model
    passes: Sequence[Pass]
    context: Context

    @property
    def active(self) -> list[Pass]:
        return [each for each in self.passes if self.context.records[each.name].rewrites]


class Job:
    def __init__(
        self,
        original: ir.Model,
        passes: Sequence[Pass],
        options: Options,
        plan: Plan | None,
        progress: Progress,
    ) -> None:
        self._size_before = _size(original)
        if options.last_token:  # from here on, the answers to keep are the last position's
            original = with_last_token(original)
        self.original, self.options, self.progress = original, options, progress
        self.blocklist = Blocklist(options, original)
        self._fp32 = replace(options, precision="fp32")
        self.runtime = Runtime.for_target(TARGETS[options.target], options.threads)
        self.samples = Samples(original, options, self.runtime)
        self.report = Report(cpu=cpu_name(), onnxruntime=runtime_version())
        self.plan = plan
        self.report.left_out = dict(self.plan.left_out) if self.plan else {}
        self.passes = [each for each in passes if each.name not in self.report.left_out]
        self.verifier = Verifier(original, self.runtime, self.samples)
        self._why_untimed = ""
        opset = max((each.opset(options) for each in self.passes), default=0)
        self.start = prepare(clone(original), options, self.samples, opset, self.report.notes)

    def run(self) -> tuple[ir.Model, Report]:
        exact = [each for each in self.passes if not each.lossy]
        build = self.build(exact, Decisions(self.plan.decisions if self.plan else None), traced=True)
        timed = self._timed(build, tune=self.plan is None)
        while (build := self._verified(timed)) is not timed:
            timed = self._timed(build, tune=False)
        if self._why_untimed:
            self.report.notes.append(f"Not timed: {self._why_untimed}")
        verdict = self.fp32_verdict
        if exact != self.passes:
            build, verdict = lossy.lower(self, build)
        if verdict.doubt and self.options.strict:
            raise CheckError(f"not verified: {verdict.doubt}")
        self.report.verification = verdict.verification(self.runtime.provider)
        self.report.notes += verdict.notes
        if self.runtime.substitution:
            if self.options.strict:
                raise CheckError(self.runtime.substitution)
            self.report.notes.append(self.runtime.substitution)
        report, context = self.report, build.context
        report.before, report.after = self._size_before, _size(build.model)
        report.passes, report.decisions = context.records, context.decisions.made
        report.notes += context.notes + self.runtime.warnings(build.model)
        return build.model, report

    def build(
        self,
        passes: Sequence[Pass],
        decisions: Decisions,
        options: Options | None = None,
        traced: bool = False,
    ) -> Build:
        """Run exact passes, by default as for fp32."""
        build = Build(clone(self.start), passes, self._context(decisions, options))
        build.context.trace = _print_attempt if traced else None
        try:
            run_passes(build.model, passes, build.context)
        except PassFailure as failure:
            self._leave_out(failure.name, f"failed: {failure.cause}")
            return self.build([each for each in passes if each.name != failure.name], decisions, options)
        return build

    def _leave_out(self, name: str, fault: str) -> None:
        if self.options.strict:
            raise CheckError(f"the pass {name} {fault}")
        self.report.left_out[name] = f"it {fault}"

    def _context(self, decisions: Decisions, options: Options | None = None) -> Context:
        return Context(options or self._fp32, self.runtime, self.samples, self.progress, decisions)

    def _without(self, build: Build, unwanted: Sequence[Pass]) -> Build:
        passes = [each for each in build.passes if each not in unwanted]
        return self.build(passes, build.context.decisions.replayed())

    def time(self, baseline: ir.Model, build: Build, resolution: float = 0.02) -> timing.Speedup:
        self.progress("timing the whole model")
        feeds = self.samples.feeds[0]
        return timing.compare(
            self.runtime, as_stored(baseline), build.model, feeds, _TIMING_SECONDS, resolution
        )

    def _timed(self, build: Build, tune: bool) -> Build:
        """The fastest build that tuning finds, and never one that is slower than the original."""
        if not self.options.tune or self.runtime.substitution:
            return build
        self.report.latency, self._why_untimed = None, ""
        try:
            self.report.inputs = self.samples.describe()
            if tune and build.context.decisions.made:
                build = self._tuned(build)
            found = self.time(self.original, build)
            if found.slower and self.plan is None:
                build = self._without_costly_passes(build)
                found = self.time(self.original, build)
            self.report.latency = found.latency
        except RunError as error:
            self._why_untimed = str(error)
        return build

    def _tuned(self, default: Build) -> Build:
        def build(decisions: Mapping[str, Decision]) -> Build:
            return self.build(default.passes, Decisions(decisions))

        def speedup(before: Build, after: Build) -> float:
            return self.time(before.model, after).speedup

        tuner = Tuner(default.passes, self._context(Decisions()), timing.allowance(_SECONDS_FOR_REGIONS))
        tuned = self.build(default.passes, tuner.decisions)
        made = tuner.decisions.made
        tuned = confirmed(made, tuned, build, speedup, timing.allowance(_SECONDS_FOR_CONFIRMING))
        has_wins = any(each.chosen != each.default for each in tuned.context.decisions.made.values())
        if has_wins and speedup(default, tuned) < 1:
            return build(overruled(made, made))
        return tuned

    def _without_costly_passes(self, build: Build) -> Build:
        for suspect in reversed(build.active):
            trial = self._without(build, [suspect])
            if self.time(build.model, trial).faster:
                self.report.left_out[suspect.name], build = "it made the model slower", trial
                if not self.time(self.original, build).slower:
                    return build
        if not self.time(self.original, build).slower:  # the first verdict was a disturbance
            return build
        self.report.left_out |= {each.name: "the result was slower" for each in build.passes}
        return self._without(build, build.passes)

    def _verified(self, build: Build) -> Build:
        """The build without any pass that changes the answers."""
        while (verdict := self.verdict(partial(self.verifier.check, build.model))).mismatch:
            build = self._without(build, [self._guilty_pass(build, verdict)])
        self.fp32_verdict = verdict
        return build

    def verdict(self, check: Callable[[], Verdict]) -> Verdict:
        """What the check finds, or why it cannot be made."""
        if not self.options.verify:
            return Verdict(doubt="--no-verify was given")
        self.progress("verifying")
        try:
            self.report.inputs = self.samples.describe() if self.samples.exist else ""
            return check()
        except RunError as error:
            return Verdict(doubt=f"the original gives nothing to compare with: {error}")

    def _guilty_pass(self, build: Build, verdict: Verdict) -> Pass:
        """Bisect for the first pass whose joining the pipeline makes the result wrong."""
        self.progress("looking for the pass that changed the answers")
        suspects = build.active
        if not suspects:
            raise CheckError(f"the model changes its answers without any pass: {verdict.mismatch}")
        right, wrong = 0, len(suspects)
        while wrong - right > 1:
            middle = (right + wrong) // 2
            trial = self._without(build, suspects[middle:]).model
            if self.verdict(partial(self.verifier.check, trial)).mismatch:
                wrong = middle
            else:
                right = middle
        self._leave_out(suspects[right].name, f"was wrong: {verdict.mismatch}")
        return suspects[right]


def _size(model: ir.Model) -> ModelSize:
    return ModelSize(sum(1 for _ in walk(model.graph)), stored_bytes(model))


def _print_attempt(line: str) -> None:
    print(printable(line), file=sys.stderr)
