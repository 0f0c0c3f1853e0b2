"""The Python entry points."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from fuser import files
from fuser.context import Progress
from fuser.job import Job
from fuser.keywords import listed, parse_options
from fuser.options import PathLike
from fuser.pipeline import Pass, select
from fuser.report import Report
from fuser.reporting.output import report_paths, write_report

Passes = Iterable[Pass | str] | Pass | str


class Result:
    """An optimized model, and the report on it."""

    def __init__(self, model: ir.Model, report: Report) -> None:
        self._model, self.report = model, report

    @cached_property
    def model(self) -> onnx.ModelProto:
        return files.to_proto(self._model)

    def save(self, path: PathLike) -> None:
        """Write the model. On any failure, a file that was there stays as it was."""
        files.save(self._model, Path(path))


class PassManager:
    """Runs passes, given as objects or by name, in order. Without any it runs the default pipeline."""

    def __init__(self, passes: Passes | None = None) -> None:
        self.passes = None if passes is None else listed(passes)

    def run(
        self,
        model: files.Source,
        *,
        report: PathLike | Iterable[PathLike] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Result:
        """Optimize a copy of `model` and write the `report` files. Other keywords are as in `Options`."""
        settings = parse_options(options)
        passes = select(self.passes, settings)
        source = [os.fspath(model)] if isinstance(model, str | os.PathLike) else []
        reports = report_paths(report or [], models=source)
        optimized, found = Job(files.load(model), passes, settings, progress or (lambda _: None)).run()
        found.model = source[0] if source else optimized.graph.name or ""
        for path in reports:
            write_report(found, path)
        return Result(optimized, found)


def optimize(model: files.Source, *, passes: Passes | None = None, **options: Any) -> Result:
    """Make a model faster and check its answers. Raises `InputError` for a bad model, sample or option."""
    return PassManager(passes).run(model, **options)
