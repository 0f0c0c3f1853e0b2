"""The report as one HTML file that needs nothing else."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import jinja2

from fuser.reporting import summary
from fuser.reporting.report import OperatorTime, Report
from fuser.rewriting.pass_manager import installed_passes
from fuser.text import counted, milliseconds_text, printable

_MOST_OPERATORS = 14
_MOST_LAYERS = 40


class OperatorRow(NamedTuple):
    name: str
    before: OperatorTime
    after: OperatorTime


def render(report: Report) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("fuser.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda shown: printable(shown) if type(shown) is str else shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"ms": milliseconds_text, "counted": counted, "lookup": lambda key, table: table[key]}
    errors = sorted(_details(report, "layer_errors"), key=lambda item: -item[1])
    refusals = (
        ((name, each.reason), each.node)
        for name, record in report.passes.items()
        for each in record.refused.values()
    )
    return pages.get_template("page.html").render(
        report=report,
        descriptions={name: each.description for name, each in installed_passes().items()},
        facts=list(summary.report_facts(report)),
        operators=_operator_rows(report),
        passes=summary.active_passes(report),
        refusals=_grouped(refusals),
        # A search's answer, such as the set of layers to quantize, has no default.
        choices={key: each for key, each in report.decisions.items() if each.default is not None},
        layer_errors=errors[:_MOST_LAYERS],
        layers_measured=len(errors),
        fp32_times=dict(_details(report, "fp32_milliseconds")),
        kept=_grouped((reason, node) for node, reason in _details(report, "kept_in_fp32")),
    )


def _operator_rows(report: Report) -> list[OperatorRow]:
    before, after, absent = report.operators_before, report.operators_after, OperatorTime()
    rows = [OperatorRow(name, before.get(name, absent), after.get(name, absent)) for name in before | after]
    rows.sort(key=lambda row: -max(row.before.milliseconds, row.after.milliseconds))
    if len(rest := rows[_MOST_OPERATORS:]) < 2:
        return rows
    others = _total(row.before for row in rest), _total(row.after for row in rest)
    return [*rows[:_MOST_OPERATORS], OperatorRow(f"{len(rest)} others", *others)]


def _total(times: Iterable[OperatorTime]) -> OperatorTime:
    times = list(times)
    return OperatorTime(sum(each.nodes for each in times), sum(each.milliseconds for each in times))


def _details(report: Report, kind: str) -> list[tuple[str, Any]]:
    return [item for record in report.passes.values() for item in record.details.get(kind, {}).items()]


def _grouped(pairs: Iterable[tuple[Any, str]]) -> dict[Any, list[str]]:
    groups = defaultdict(list)
    for key, node in pairs:
        groups[key].append(node)
    return groups
