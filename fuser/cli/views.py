"""What each command prints for people."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType

from fuser.analysis.catalogue import Entry
from fuser.analysis.causes import Cause
from fuser.analysis.inspection import Inspection, Port
from fuser.analysis.profiling import Profile
from fuser.cli.terminal import line, table
from fuser.reporting import summary
from fuser.reporting.report import Report
from fuser.reporting.summary import Fact
from fuser.text import bytes_text, counted, milliseconds_text
from fuser.verify.comparison import Comparison

View = Iterator[RenderableType]
_NAMES_SHOWN = 3
_LONGEST_METADATA = 60


def optimization(report: Report, written: Sequence[Path]) -> View:
    if active := summary.active_passes(report):
        rows = [(name, record.stage, f"{record.rewrites:,}") for name, record in active.items()]
        yield from (table(rows, ("Pass", "Stage", "Rewrites"), numbers=[2]), line())
    yield _facts([*summary.report_facts(report), Fact("Wrote", ", ".join(map(str, written)))])


def comparison(found: Comparison) -> View:
    yield _facts(summary.comparison_facts(found))


def profile(found: Profile, top: int, target: str | None) -> View:
    def spent(milliseconds: float) -> tuple[str, str]:
        return f"{milliseconds:.3f}", f"{milliseconds / (found.milliseconds or 1):.1%}"

    total = f"{milliseconds_text(found.milliseconds)} in {counted(len(found.nodes), 'node')}"
    facts = [Fact("Time", f"{total}, on {found.provider} ({found.cpu})"), Fact("Inputs", found.inputs)]
    yield _facts([*facts, *(Fact("Note", note) for note in found.notes)])
    operators = [(name, str(each.nodes), *spent(each.milliseconds)) for name, each in found.operators.items()]
    yield from (line(), table(operators[:top], ("Operator", "Nodes", "ms", "Share"), numbers=[1, 2, 3]))
    nodes = [(node.node, node.operator, *spent(node.milliseconds)) for node in found.nodes[:top]]
    yield from (line(), table(nodes, ("Node", "Operator", "ms", "Share"), numbers=[2, 3]))
    for cause in found.causes:
        yield from (line(), _facts(_cause_facts(cause, found.milliseconds, target)))


def inspection(found: Inspection) -> View:
    facts = [Fact("Producer", found.producer)] if found.producer else []
    facts.append(Fact("Opsets", ", ".join(f"{domain} {number}" for domain, number in found.opsets.items())))
    facts += [Fact("Input", _port(port)) for port in found.inputs]
    if found.overridable_weights:
        facts.append(Fact("Input", f"{counted(found.overridable_weights, 'weight')}, which need not be fed"))
    facts += [Fact("Output", _port(port)) for port in found.outputs]
    facts += [Fact("Function", name) for name in found.functions]
    for key, text in found.metadata.items():
        facts.append(
            Fact("Metadata", f"{key}: {text[:_LONGEST_METADATA]}{'...' * (len(text) > _LONGEST_METADATA)}")
        )
    operators = [(name, f"{count:,}") for name, count in (*found.operators.items(), ("(all)", found.nodes))]
    yield from (_facts(facts), line(), table(operators, ("Operator", "Nodes"), numbers=[1]))
    if found.weights:
        rows = [
            (t, f"{w.tensors:,}", f"{w.elements:,}", bytes_text(w.bytes)) for t, w in found.weights.items()
        ]
        yield from (line(), table(rows, ("Weights", "Tensors", "Elements", "Size"), numbers=[1, 2, 3]))


def passes(entries: Sequence[Entry]) -> View:
    rows = [(each.name, each.stage, *each.where, each.description) for each in entries]
    yield table(rows, ("Pass", "Stage", "Targets", "Precisions", "What it does"))


def _facts(facts: Iterable[Fact]) -> RenderableType:
    return table((line(fact.label, "bold"), line(fact.text, "yellow" * fact.warning)) for fact in facts)


def _cause_facts(cause: Cause, total: float, target: str | None) -> Iterator[Fact]:
    yield Fact("Cause", cause.text)
    if cause.milliseconds:
        yield Fact("Cost", f"{milliseconds_text(cause.milliseconds)}, {cause.milliseconds / total:.1%}")
    if cause.nodes:
        more = len(cause.nodes) - _NAMES_SHOWN
        yield Fact("Nodes", ", ".join(cause.nodes[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0))
    if cause.speedup:
        command = " ".join(filter(None, ["fuser optimize", target and f"--target {target}", cause.option]))
        how = f", through {', '.join(cause.passes)}" if cause.passes else ""
        caveat = cause.condition and f", {cause.condition}"
        yield Fact("Helps", f"{command}{how}: about {cause.speedup:.2f}x in all{caveat}")


def _port(port: Port) -> str:
    sizes = "" if port.shape is None else [str("?" if size is None else size) for size in port.shape]
    return f"{port.name}: {port.type}" + (f"[{', '.join(sizes)}]" if port.shape is not None else "")
