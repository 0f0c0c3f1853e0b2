"""Report files."""

import os
from collections.abc import Iterable
from pathlib import Path

from fuser.errors import InputError
from fuser.files import check_writable, write_file
from fuser.options import PathLike
from fuser.reporting.report import Report


def report_paths(wanted: PathLike | Iterable[PathLike], models: Iterable[PathLike]) -> list[Path]:
    """The paths, once it is known that each can be written without replacing one of the `models`."""
    try:
        paths = [Path(path) for path in ([wanted] if isinstance(wanted, str | os.PathLike) else wanted)]
    except TypeError:
        raise InputError(f"report must be a path or a list of paths, not {wanted!r}") from None
    taken = set(map(os.path.realpath, models))
    for path in paths:
        if os.path.realpath(path) in taken:
            raise InputError(f"{path}: the report would overwrite the model")
        if path.suffix.lower() not in (".json", ".html"):
            raise InputError(f"{path}: a report's name must end in .json or .html")
        check_writable(path)
    return paths


def is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def write_report(report: Report, path: Path) -> None:
    if is_page(path):
        from fuser.reporting.page import render  # slow to import

        text = render(report)
    else:
        text = report.to_json()
    write_file(path, text.encode())
