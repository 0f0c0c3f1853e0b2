"""The lossy part of a job. The verified fp32 result is its rival, and what it falls back on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from fuser.accuracy.budget import Budget
from fuser.errors import CheckError
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.verify.verdict import Verdict

if TYPE_CHECKING:
    from fuser.optimizer.job import Build, Job


def lower(job: "Job", fp32: "Build") -> tuple["Build", Verdict]:
    """Build again with the lossy passes, then check and time the result."""
    passes = [each for each in job.passes if each.lossy or each in fp32.passes]
    lossy = [each for each in passes if each.lossy]
    precision = _precision(job.options.precision, lossy[0])
    lowered = _built(job, passes, fp32, precision)
    context = lowered.context
    if not any(context.records[each.name].rewrites for each in lossy):
        return _withdrawn(fp32, lowered, context.notes), job.fp32_verdict
    job.progress("checking the accuracy on all samples")
    verdict = job.verdict(lambda: job.verifier.check_budget(lowered.model, context.budget))
    if (objection := verdict.mismatch) and job.options.strict:
        raise CheckError(f"the low-precision result was rejected: {objection}")
    if not objection and precision == "int8":  # half is asked for to save space, or for another device
        objection = context.decisions.recall("int8-slowness", str, lambda: _slowness(job, fp32, lowered))
    if objection:
        for record in (context.records[each.name] for each in lossy):
            record.rewrites, record.details["kept_in_fp32"] = 0, {"every node": objection}
        notes = [*fp32.context.notes, f"The model stays in fp32, since in {precision} {objection}."]
        return _withdrawn(fp32, lowered, notes), job.fp32_verdict
    if job.report.latency:
        job.report.latency = job.time(job.original, lowered, resolution=0.03).latency
    return lowered, verdict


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


def _slowness(job: "Job", fp32: "Build", lowered: "Build") -> str:
    if not job.report.latency:
        return ""
    found = job.time(fp32.model, lowered)
    return f"it ran at {found.speedup:.2f}x of its speed here" if found.slower else ""


def _withdrawn(fp32: "Build", lowered: "Build", notes: list[str]) -> "Build":
    """The fp32 build, with the lossy passes' account of why."""
    tried = {each.name: lowered.context.records[each.name] for each in lowered.passes if each.lossy}
    fp32.context.records |= tried
    fp32.context.notes = notes
    fp32.context.decisions.made |= lowered.context.decisions.made | fp32.context.decisions.made
    return fp32
