"""Report files."""

import os
from collections.abc import Iterable
from pathlib import Path

from fuser.errors import InputError
from fuser.options import PathLike
from fuser.report import Report


def report_paths(wanted: PathLike | Iterable[PathLike], models: Iterable[PathLike]) -> list[Path]:
    """The paths, once it is known that each can be written without replacing one of the `models`."""
    paths = [Path(path) for path in ([wanted] if isinstance(wanted, str | os.PathLike) else wanted)]
    taken = set(map(os.path.realpath, models))
    for path in paths:
        if os.path.realpath(path) in taken:
            raise InputError(f"{path}: the report would overwrite the model")
        if path.suffix.lower() not in (".json", ".html"):
            raise InputError(f"{path}: a report's name must end in .json or .html")
    return paths


def write_report(report: Report, path: Path) -> None:
    path.write_text(report.to_json())
