"""The lossy part of a job. The verified fp32 result is its rival, and what it falls back on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from fuser.accuracy import Budget
from fuser.errors import CheckError, RunError
from fuser.reporting.report import Latency, Verification
from fuser.rewriting.pass_manager import Pass, run_passes

if TYPE_CHECKING:
    from fuser.optimizer.job import Build, Job


def lower(job: "Job", fp32: "Build") -> "Build":
    """Build again with the lossy passes, then check and time the result."""
    passes = [each for each in job.passes if each.lossy or each in fp32.passes]
    lossy = [each for each in passes if each.lossy]
    precision = _precision(job.options.precision, lossy[0])
    lowered = _built(job, passes, fp32, precision)
    context, fp32_verification = lowered.context, job.report.verification
    if not any(context.records[each.name].rewrites for each in lossy):
        return _withdrawn(fp32, lowered, context.notes)
    objection = _inaccuracy(job, lowered)
    if not objection and precision == "int8":  # half is asked for to save space, or for another device
        objection = context.decisions.recall("int8-slowness", lambda: _slowness(job, fp32, lowered))
    if objection:
        job.report.verification = fp32_verification
        for record in (context.records[each.name] for each in lossy):
            record.rewrites, record.details["kept_in_fp32"] = 0, {"every node": objection}
        return _withdrawn(fp32, lowered, [*fp32.context.notes, f"The model stays in fp32: {objection}."])
    if job.report.verification.verified and context.budget.caveat:
        context.notes.append(context.budget.caveat)
    if job.report.latency:
        try:
            found = job.time(job.original, lowered, resolution=0.03)
            job.report.latency = Latency(found.baseline_ms, found.candidate_ms, found.speedup)
        except RunError as error:  # as when --convert-io has changed what it must be fed
            job.report.latency = None
            context.notes.append(f"Not timed: {error}")
    return lowered


def _precision(asked: str, first: Pass) -> str:
    """A lossy pass that is named needs no --precision."""
    offered = [each for each in first.precisions if each != "fp32"] or ["fp16"]
    return asked if asked in offered else offered[0]


def _built(job: "Job", passes: Sequence[Pass], fp32: "Build", precision: str) -> "Build":
    """From the start, since some exact rewrites suit only fp32. Choices are decided as they were there."""
    exact = list(takewhile(lambda each: not each.lossy, passes))
    build = job.build(exact, fp32.context.decisions.replayed(), job.options)
    build.context.budget = Budget(job.original, job.options, job.runtime, job.samples, precision)
    build.context.blocklist = job.blocklist
    run_passes(build.model, passes[len(exact) :], build.context)
    return replace(build, passes=passes)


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


def _slowness(job: "Job", fp32: "Build", lowered: "Build") -> str:
    if not job.report.latency:
        return ""
    found = job.time(fp32.model, lowered)
    return f"int8 ran at {found.speedup:.2f}x of its speed here" if found.slower else ""


def _withdrawn(fp32: "Build", lowered: "Build", notes: list[str]) -> "Build":
    """The fp32 build, with the lossy passes' account of why."""
    tried = {each.name: lowered.context.records[each.name] for each in lowered.passes if each.lossy}
    fp32.context.records |= tried
    fp32.context.notes = notes
    fp32.context.decisions.made |= lowered.context.decisions.made | fp32.context.decisions.made
    return fp32
