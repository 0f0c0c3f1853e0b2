"""The Python entry points."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from fuser import files
from fuser.analysis.profiling import operator_times
from fuser.errors import InputError, RunError
from fuser.files.sources import Source, label, load
from fuser.optimizer.garbage_collection import rare_collections
from fuser.optimizer.job import Job
from fuser.optimizer.keywords import listed, parse_options, planned_options
from fuser.options import PathLike
from fuser.reporting.output import is_page, report_paths, write_report
from fuser.reporting.report import Report
from fuser.rewriting.context import Progress
from fuser.rewriting.pass_manager import Pass, select

Passes = Iterable[Pass | str] | Pass | str


class Result:
    """An optimized model, and the report on it."""

    def __init__(self, model: ir.Model, report: Report) -> None:
        self._model, self.report = model, report

    @cached_property
    def model(self) -> onnx.ModelProto:
        return files.to_proto(self._model)

    @rare_collections()
    def save(self, path: PathLike) -> None:
        """Write the model. On any failure, a file that was there stays as it was."""
        files.save(self._model, Path(path))


class PassManager:
    """Runs passes, given as objects or by name, in order. Without any it runs the default pipeline."""

    def __init__(self, passes: Passes | None = None) -> None:
        self.passes = None if passes is None else listed(passes)
        for each in self.passes or ():
            if not isinstance(each, Pass | str):
                raise InputError(f"a pass is a name or a fuser.Pass, as from surgeon_pass, not {each!r}")

    @rare_collections()
    def run(
        self,
        model: Source,
        *,
        report: PathLike | Iterable[PathLike] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Result:
        """Optimize a copy of `model` and write the `report` files. Other keywords are as in `Options`."""
        planned = planned_options(options)
        planned_passes = planned.pop("passes", None)
        wanted = planned_passes if self.passes is None else self.passes
        settings = parse_options(options, defaults=planned)
        passes = select(wanted, settings)
        reports = report_paths(report or [], models=[model] if isinstance(model, str | os.PathLike) else [])
        job = Job(load(model), passes, settings, progress or (lambda _: None))
        optimized, found = job.run()
        found.model = label(model)
        found.options["passes"] = wanted and [getattr(each, "name", each) for each in wanted]
        if any(map(is_page, reports)):
            _add_profiles(found, job, optimized)
        for path in reports:
            write_report(found, path)
        return Result(optimized, found)


def optimize(model: Source, *, passes: Passes | None = None, **options: Any) -> Result:
    """Make a model faster and check its answers. Raises `InputError` for a bad model, sample or option."""
    return PassManager(passes).run(model, **options)


def _add_profiles(report: Report, job: Job, optimized: ir.Model) -> None:
    if job.runtime.stand_in:
        return
    job.progress("profiling")
    try:
        report.operators_before, report.operators_after = (
            operator_times(job.runtime, model, job.samples.feeds[0]) for model in (job.original, optimized)
        )
    except RunError as error:
        report.notes.append(f"Not profiled: {error}")
