"""What each command prints for people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType

from fuser.cli.terminal import line, table
from fuser.report import Report
from fuser.reporting import summary

View = Iterator[RenderableType]


def optimization(report: Report, written: Sequence[Path]) -> View:
    if active := summary.active_passes(report):
        rows = [(name, record.stage, f"{record.rewrites:,}") for name, record in active.items()]
        yield from (table(rows, ("Pass", "Stage", "Rewrites"), numbers=[2]), line())
    facts = [*summary.facts(report), summary.Fact("Wrote", ", ".join(map(str, written)))]
    yield table((line(fact.label, "bold"), line(fact.text, "yellow" * fact.warning)) for fact in facts)
