"""Findings in a few sentences, for the terminal, the page and test failures alike."""

from collections.abc import Iterator
from typing import NamedTuple

from fuser.reporting.report import Report
from fuser.rewriting.context import PassRecord
from fuser.runtime.timing import Latency
from fuser.text import bytes_text, counted, milliseconds_text
from fuser.verify.comparison import Comparison
from fuser.verify.verdict import Verification

_WORTH_HAVING = 1.02
_EXCUSED = "apart from elements that rounding moves as far in the original"


class Fact(NamedTuple):
    """One labelled line of the summary."""

    label: str
    text: str
    warning: bool = False


def active_passes(report: Report) -> dict[str, PassRecord]:
    return {name: record for name, record in report.passes.items() if record.rewrites}


def report_facts(report: Report) -> Iterator[Fact]:
    yield Fact("Nodes", f"{report.before.nodes:,} -> {report.after.nodes:,}")
    yield Fact("Size", f"{bytes_text(report.before.bytes)} -> {bytes_text(report.after.bytes)}")
    if report.latency:
        yield Fact("Latency", f"{_latency(report.latency)} on {report.cpu}")
    for sizes, latency in report.other_latencies.items():
        yield Fact("", f"{_latency(latency)} at {sizes}")
    if active_passes(report) and any(record.stage == "layout" for record in report.passes.values()):
        others = "not for ARM (--skip layout) or for browsers (--target web)"
        yield Fact("Target", f"{report.options.get('target', 'onnx')}: shaped for x86 CPUs, {others}")
    if report.inputs:
        yield Fact("Inputs", report.inputs)
    yield _answers(report.verification)
    for index, point in enumerate(report.trade if len(report.trade) > 1 else ()):
        speed = f"{point.speedup:.2f}x, " if point.speedup else ""
        price = f"--tolerance {point.tolerance:g}" if index else "this result"
        yield Fact(
            "" if index else "Trade",
            f"{speed}error {point.error:.2g}, {counted(point.layers, 'layer')}: {price}",
        )
    for each in report.advice:
        yield Fact("Faster", f"{each.option}: about {each.speedup:.2f}x over this result, {each.condition}")
    for name, reason in report.left_out.items():
        yield Fact("Left out", f"{name}: {reason}", warning=True)
    if not active_passes(report):
        yield Fact("Note", "Nothing paid: no pass changed the model.")
    elif report.latency and all(
        each.speedup < _WORTH_HAVING for each in (report.latency, *report.other_latencies.values())
    ):
        yield Fact("Note", "Nothing paid in speed: the result is not measurably faster here.")
    for note in report.notes:
        yield Fact("Note", note)


def comparison_facts(found: Comparison) -> Iterator[Fact]:
    yield Fact("Inputs", found.inputs)
    for name, output in found.outputs.items():
        where = f" (sample {output.sample}, {output.detail})" if output.detail else ""
        yield Fact("Output", f"{name}: error {output.error:.2g}{where}", output.error > found.tolerance)
    verdict = "the same" if found.same else f"different: {found.failure}" if found.failure else "different"
    if found.doubt:
        verdict = f"not verified: {found.doubt}"
    limit = f"(metric {found.metric}, tolerance {found.tolerance:g})"
    yield Fact(
        "Answers", f"{verdict} {limit}" + f", {_EXCUSED}" * (found.same and found.excused), not found.same
    )
    if place := found.divergence:
        node = f"{place.operator} {place.node}".strip()
        how = "has no counterpart" if place.error is None else f"is off by {place.error:.2g} of its range"
        source = f" from {place.counterpart}" if place.counterpart not in (None, place.tensor) else ""
        yield Fact("Diverges at", f"{place.tensor}, the output of {node}, {how}{source}")
    if found.latency:
        yield Fact("Latency", f"{_latency(found.latency)} on {found.cpu}")
    if not found.fast_enough:
        label = "Too slow" if found.latency else "Not timed"
        yield Fact(label, f"a speedup of {found.min_speedup:g}x was required", warning=True)
    for note in found.notes:
        yield Fact("Note", note)


def _latency(latency: Latency) -> str:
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
    if check.excused:
        text += f", {_EXCUSED}"
    return Fact("Answers", text)
