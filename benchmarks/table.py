"""Markdown tables of measurements, where None stands for a failure."""

from collections.abc import Sequence
from statistics import geometric_mean


def cell(value: float | None, template: str = "{:.2f}") -> str:
    return "failed" if value is None else template.format(value)


def threads_header(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def geometric_mean_cell(values: Sequence[float | None]) -> str:
    """Says how many values it covers when some failed, since it then compares with no other mean."""
    measured = [value for value in values if value is not None]
    if not measured:
        return cell(None)
    coverage = f" ({len(measured)} of {len(values)})" if len(measured) < len(values) else ""
    return f"**{geometric_mean(measured):.2f}**{coverage}"


def markdown_table(rows: Sequence[dict[str, str]]) -> str:
    """Rows map headers to cells, and may leave some out. All but the first column align right."""
    headers = list(dict.fromkeys(header for row in rows for header in row))
    lines = [headers, *([row.get(header, "") for header in headers] for row in rows)]
    first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    return "\n".join(
        "| " + " | ".join([label.ljust(first), *map(str.rjust, cells, rest, strict=True)]) + " |"
        for label, *cells in lines
    )
