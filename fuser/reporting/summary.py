"""A report in a few sentences, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import NamedTuple

from fuser.report import Latency, PassRecord, Report, Verification
from fuser.text import bytes_text, counted, milliseconds_text

_WORTH_HAVING = 1.02


class Fact(NamedTuple):
    label: str
    text: str
    warning: bool = False


def active_passes(report: Report) -> dict[str, PassRecord]:
    return {name: record for name, record in report.passes.items() if record.rewrites}


def facts(report: Report) -> Iterator[Fact]:
    yield Fact("Nodes", f"{report.before.nodes:,} -> {report.after.nodes:,}")
    yield Fact("Size", f"{bytes_text(report.before.bytes)} -> {bytes_text(report.after.bytes)}")
    if report.latency:
        yield Fact("Latency", f"{latency_text(report.latency)} on {report.cpu}")
    if report.inputs:
        yield Fact("Inputs", report.inputs)
    yield _answers(report.verification)
    for name, reason in report.left_out.items():
        yield Fact("Left out", f"{name}: {reason}", warning=True)
    if not active_passes(report):
        yield Fact("Note", "Nothing paid: no pass changed the model.")
    elif report.latency and report.latency.speedup < _WORTH_HAVING:
        yield Fact("Note", "Nothing paid in speed: the result is not measurably faster here.")
    for note in report.notes:
        yield Fact("Note", note)


def latency_text(latency: Latency) -> str:
    before, after = milliseconds_text(latency.before_ms), milliseconds_text(latency.after_ms)
    return f"{before} -> {after} ({latency.speedup:.2f}x)"


def _answers(check: Verification) -> Fact:
    if not check.verified:
        return Fact("Answers", f"not verified: {check.reason}", warning=True)
    text = f"verified on {check.provider}, in {counted(check.runs, 'run')}"
    if check.inner_tensors:
        text += f" with {counted(check.inner_tensors, 'inner tensor')}"
    if check.largest_error is not None:
        limit = "" if check.tolerance is None else f", tolerance {check.tolerance:.2g}"
        text += f"; largest error {check.largest_error:.2g} (metric {check.metric}{limit})"
    return Fact("Answers", text)
