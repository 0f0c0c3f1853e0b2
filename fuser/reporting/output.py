"""Report files."""

import os
from collections.abc import Iterable
from pathlib import Path

from fuser.errors import InputError
from fuser.files import Transaction
from fuser.options import PathLike
from fuser.reporting.report import Report


def report_paths(wanted: PathLike | Iterable[PathLike] | None) -> list[Path]:
    try:
        paths = [Path(path) for path in ([wanted] if isinstance(wanted, str | os.PathLike) else wanted or [])]
    except TypeError:
        raise InputError(f"report must be a path or a list of paths, not {wanted!r}") from None
    for path in paths:
        if path.suffix.lower() not in (".json", ".html"):
            raise InputError(f"{path}: a report's name must end in .json or .html")
    return paths


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def write_report(report: Report, path: Path, transaction: Transaction) -> None:
    if is_page(path):
        from fuser.reporting.page import render  # slow to import

        text = render(report)
    else:
        text = report.to_json()
    with transaction.draft(path) as new:
        new.file.write(text.encode())
