"""One optimization from end to end: build, time, verify, and leave out what is wrong or slow."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.errors import CheckError, RunError
from fuser.files import as_stored, stored_bytes
from fuser.graph.last_token import with_last_token
from fuser.graph.queries import walk
from fuser.optimizer.account import Account
from fuser.optimizer.advice import Adviser
from fuser.optimizer.builds import Build, BuildEnvironment
from fuser.optimizer.lossy import LossyJob
from fuser.optimizer.plan import Plan
from fuser.optimizer.prepare import prepare
from fuser.optimizer.tuned import safe_on_smaller_images, tuned, without_costly_passes
from fuser.options import Options, Progress
from fuser.reporting.report import ModelSize, Report
from fuser.rewriting.choices import Decisions
from fuser.rewriting.pass_manager import Pass
from fuser.runtime import Runtime, cpu_name
from fuser.runtime.process import Worker
from fuser.runtime.timing import Speedup
from fuser.samples import Samples
from fuser.targets import TARGETS
from fuser.verify.check import Verifier
from fuser.verify.verdict import Verdict


class Job:
    """Optimizes one model with one set of options."""

    def __init__(
        self,
        original: ir.Model,
        passes: Sequence[Pass],
        options: Options,
        plan: Plan | None,
        progress: Progress,
    ) -> None:
        size = _size(original)
        if options.last_token:  # from here on, the answers to keep are the last position's
            original = with_last_token(original)
        self.original, self._options, self._plan, self.progress = original, options, plan, progress
        self._blocklist = Blocklist(options, original)
        self.runtime = Runtime.for_target(TARGETS[options.target], options.threads, options.custom_ops)
        if options.verify or options.tune:
            Worker.current()  # it imports onnxruntime while the passes run
        self.samples = Samples(original, options, self.runtime)
        self._verifier = Verifier(original, self.runtime, self.samples)
        self._report = report = Report(
            before=size,
            cpu=cpu_name(),
            onnxruntime=self.runtime.version,
            left_out=dict(plan.left_out if plan else {}),
        )
        self._passes = [each for each in passes if each.name not in report.left_out]
        opset = max((each.opset(original, options) for each in self._passes), default=0)
        start = prepare(original, options, self.samples, opset, report.notes)
        self._environment = BuildEnvironment(
            start, options, self.runtime, self.samples, progress, report.left_out
        )
        self._fp32 = self._environment.for_fp32()
        self._why_untimed = ""
        self._account: Account | None = None

    def run(self, advise: bool) -> tuple[ir.Model, Report]:
        """`advise` also tries other options, which makes sense only for the default pipeline."""
        deadline = time.perf_counter() + self._options.time_limit
        report, is_lossy = self._report, any(each.lossy for each in self._passes)
        exact = [
            each for each in self._passes if not each.lossy and ("fp32" in each.precisions or not is_lossy)
        ]
        build = self._fp32.build(exact, Decisions(self._plan.decisions if self._plan else None), traced=True)
        # A lossy result is judged on all samples, so a step on the way to it need not be.
        brief = is_lossy and self.samples.real
        build, verdict = self._verified(self._timed(build, tune=self._plan is None), brief)
        if self._why_untimed:
            report.notes.append(f"Not timed: {self._why_untimed}")
        if is_lossy:
            build, verdict = self._lowered(build, None if brief else verdict)
        if self._options.strict and (doubt := self.runtime.substitution or verdict.doubt):
            raise CheckError(f"not verified: {doubt}")
        report.verification = verdict.verification(self.runtime.provider)
        report.after = _size(build.model)
        report.passes, report.decisions = build.context.records, build.context.decisions.made
        remarks = [*verdict.notes, self.runtime.substitution, *build.context.notes]
        remarks += [self.samples.timing_note()] if report.latency else []
        report.notes += [*filter(None, remarks), *self.runtime.warnings(build.model)]
        if advise and report.latency and self._options.verify and not self._plan:
            Adviser(self.original, build, self._account, report).advise(deadline - time.perf_counter())
        return build.model, report

    def _timed(self, build: Build, tune: bool) -> Build:
        """The fastest build that tuning finds, and never one that is slower than the original."""
        if not self._options.tune or self.runtime.substitution:
            return build
        self._report.latency, self._report.other_latencies = None, {}
        self._why_untimed, original = "", as_stored(self.original)
        try:
            self._report.inputs = self.samples.describe()
            if tune and build.context.decisions.made:
                build = tuned(self._fp32, build, self._report.notes)
                build = safe_on_smaller_images(self._fp32, original, build, self._report.notes)
            found = self._fp32.time(original, build.model)
            if found.slower and tune:
                build = without_costly_passes(self._fp32, original, build)
                found = self._fp32.time(original, build.model)
            self._record(found)
        except RunError as error:
            self._why_untimed = str(error)
        return build

    def _record(self, found: Speedup) -> None:
        self._report.latency = found.latency
        self._report.other_latencies = dict(zip(self.samples.timed_sizes()[1:], found.further, strict=False))

    def _verified(self, given: Build, brief: bool = False) -> tuple[Build, Verdict]:
        """The build without any pass that changes the answers."""

        def judge(model: ir.Model) -> Verdict:
            return self._verdict(partial(self._verifier.check, model, brief=brief))

        build = given
        while (verdict := judge(build.model)).mismatch:
            build = self._fp32.without(build, [self._guilty_pass(build, verdict, judge)])
        if build is not given:
            self._timed(build, tune=False)
        return build, verdict

    def _verdict(self, check: Callable[[], Verdict]) -> Verdict:
        """What the check finds, or why it cannot be made."""
        if not self._options.verify:
            return Verdict(doubt="--no-verify was given")
        self.progress("verifying")
        try:
            self._report.inputs = self.samples.describe() if self.samples.exist else ""
            return check()
        except RunError as error:
            return Verdict(doubt=f"the original gives nothing to compare with: {error}")

    def _guilty_pass(self, build: Build, verdict: Verdict, judge: Callable[[ir.Model], Verdict]) -> Pass:
        """Bisect for the first pass whose joining the pipeline makes the result wrong."""
        if not (suspects := build.active):
            raise CheckError(f"the model changes its answers without any pass: {verdict.mismatch}")
        right, wrong = 0, len(suspects)
        while wrong - right > 1:
            middle = (right + wrong) // 2
            is_wrong = judge(self._fp32.without(build, suspects[middle:]).model).mismatch
            right, wrong = (right, middle) if is_wrong else (middle, wrong)
        self._fp32.leave_out(suspects[right].name, f"was wrong: {verdict.mismatch}")
        return suspects[right]

    def _lowered(self, fp32: Build, fp32_verdict: Verdict | None) -> tuple[Build, Verdict]:
        """Make and verify the low-precision build. Falls back on `fp32` if it is wrong or does not pay."""
        passes = [each for each in self._passes if each.name not in self._report.left_out]
        latency = self._report.latency
        lossy = LossyJob(self._environment, passes, self.original, self._blocklist, latency is not None)
        attempt = lossy.run(fp32)
        account, build = Account(lossy, attempt), attempt.build
        self._account = account
        objection, verdict = account.why_nothing, Verdict()
        if not objection:
            verdict = self._verdict(
                partial(self._verifier.check_budget, build.model, lossy.budget if self.samples.real else None)
            )
            if verdict.mismatch and self._options.strict:
                raise CheckError(f"the low-precision result was rejected: {verdict.mismatch}")
            objection = verdict.mismatch and f"in {lossy.precision} {verdict.mismatch}"
        if objection := objection or lossy.slowness(fp32, attempt):
            if fp32_verdict is None:
                fp32, fp32_verdict = self._verified(fp32)
                latency = self._report.latency
            self._report.trade = account.trade_offs(
                fp32.model, latency.speedup if latency else None, is_withdrawn=True
            )
            return account.withdrawn(fp32, objection), fp32_verdict
        if latency:
            self._record(self._environment.time(as_stored(self.original), build.model, 0.03))
            latency = self._report.latency
        self._report.trade = account.trade_offs(
            build.model, latency.speedup if latency else None, is_withdrawn=False
        )
        return account.accepted(), verdict


def _size(model: ir.Model) -> ModelSize:
    return ModelSize(sum(1 for _ in walk(model.graph)), stored_bytes(model))
