"""The lossy part of a job, which starts from the verified exact result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fuser.accuracy import Blocklist, Budget
from fuser.errors import CheckError, RunError
from fuser.names import clone
from fuser.pipeline import Pass, run_passes
from fuser.report import Latency, Verification

if TYPE_CHECKING:
    from fuser.job import Build, Job


def lower(job: "Job", exact: "Build", passes: Sequence[Pass]) -> "Build":
    """Run `passes`, the first lossy one and all after it, then check and time the result."""
    context, precision = exact.context, _precision(job.options.precision, passes[0])
    context.budget = Budget(job.original, job.options, job.runtime, job.samples, precision)
    context.blocklist = Blocklist(job.options, job.original, exact.model)
    lowered = _continued(exact, passes)
    if not any(context.records[each.name].rewrites for each in passes):
        return exact
    exact_verification = job.report.verification
    objection = _inaccuracy(job, lowered)
    if not objection and precision == "int8":  # half is asked for to save space, or for another device
        objection = context.decisions.recall("int8-slowness", lambda: _slowness(job, exact, lowered, passes))
    if objection:
        context.notes.append(f"The model stays in fp32: {objection}.")
        job.report.verification = exact_verification
        lowered = _withdrawn(job, exact, passes, objection)
    elif job.report.verification.verified and context.budget.caveat:
        context.notes.append(context.budget.caveat)
    if _can_time(job):
        try:
            found = job.time(job.baseline, lowered, resolution=0.03)
            job.report.latency = Latency(found.baseline_ms, found.candidate_ms, found.speedup)
        except RunError as error:  # as when --convert-io has changed what it must be fed
            job.report.latency = None
            context.notes.append(f"Not timed: {error}")
    return lowered


def _precision(asked: str, first: Pass) -> str:
    """A lossy pass that is named needs no --precision."""
    offered = [each for each in first.precisions if each != "fp32"] or ["fp16"]
    return asked if asked in offered else offered[0]


def _continued(build: "Build", passes: Sequence[Pass]) -> "Build":
    continued = replace(build, model=clone(build.model), passes=[*build.passes, *passes])
    run_passes(continued.model, passes, continued.context)
    return continued


def _can_time(job: "Job") -> bool:
    if not job.options.tune or job.runtime.stand_in:
        return False
    try:
        job.baseline.run(job.samples.feeds[0])
    except RunError:
        return False
    return True


def _inaccuracy(job: "Job", build: "Build") -> str:
    """Check the build on all samples. Report it as verified, or say what is wrong with it."""
    if not job.report.verification.verified:
        return ""
    job.progress("checking the accuracy on all samples")
    budget = build.context.budget
    score = budget.judge(build.model, budget.all_samples)
    if score.error > budget.tolerance:
        problem = f"its error of {score.error:.2g} was over the tolerance of {budget.tolerance:g}"
        problem += f" ({score.worst})"
    else:
        problem = _failure_at_other_sizes(job, build)
    if problem and job.options.strict:
        raise CheckError(f"the low-precision result was rejected: {problem}")
    if not problem:
        job.report.verification = Verification(
            verified=True,
            provider=job.runtime.provider,
            runs=len(budget.all_samples),
            metric=budget.metric,
            largest_error=score.error,
            tolerance=budget.tolerance,
        )
    return problem


def _failure_at_other_sizes(job: "Job", build: "Build") -> str:
    """Inputs of other sizes are made up, so they show whether the model runs but not how well."""
    try:
        build.context.budget.try_out(build.model, job.samples.other_sizes)
    except RunError as error:
        return f"it did not run at another input size ({error})"
    return ""


def _slowness(job: "Job", exact: "Build", lowered: "Build", passes: Sequence[Pass]) -> str:
    if not _can_time(job) or not any(lowered.context.records[p.name].rewrites for p in passes if p.lossy):
        return ""
    # The rival's passes get a context of their own, so that the report does not count them twice.
    context = replace(exact.context, records={}, notes=[])
    rival = _continued(replace(exact, context=context), [each for each in passes if not each.lossy])
    found = job.time(job.runtime.load(rival.model), lowered)
    return f"int8 ran at {found.speedup:.2f}x of its speed here" if found.slower else ""


def _withdrawn(job: "Job", exact: "Build", passes: Sequence[Pass], objection: str) -> "Build":
    """The best result without the lossy passes."""
    for each in passes:
        record = exact.context.records[each.name]
        record.rewrites = 0
        if "kept_in_fp32" in record.details:
            record.details["kept_in_fp32"] = {"every node": objection}
    exact.context.budget.load = job.runtime.load
    rest = [each for each in passes if not each.lossy]
    finished = _continued(exact, rest)
    changed = any(exact.context.records[each.name].rewrites for each in rest)
    return finished if changed and not _inaccuracy(job, finished) else exact
