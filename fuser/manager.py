"""The Python entry points."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from fuser import files
from fuser.context import Progress
from fuser.job import Job
from fuser.options import Options, PathLike
from fuser.pipeline import Pass, select
from fuser.report import Report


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

    def __init__(self, passes: Iterable[Pass | str] | None = None) -> None:
        self.passes = None if passes is None else list(passes)

    def run(self, model: files.Source, *, progress: Progress | None = None, **options: Any) -> Result:
        """Optimize a copy of `model`. The keywords are the fields of `Options`."""
        settings = Options(**options)
        passes = select(self.passes, settings)
        optimized, report = Job(files.load(model), passes, settings, progress or (lambda _: None)).run()
        report.model = str(model) if isinstance(model, str | Path) else optimized.graph.name or ""
        return Result(optimized, report)


def optimize(model: files.Source, *, passes: Iterable[Pass | str] | None = None, **options: Any) -> Result:
    """Make a model faster and check its answers. Raises `InputError` for a bad model, sample or option."""
    return PassManager(passes).run(model, **options)
