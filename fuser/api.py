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
from fuser.files.atomic import check_apart, check_writable
from fuser.files.external import WeightsFiles
from fuser.files.sources import Source, label, load
from fuser.optimizer.garbage_collection import rare_collections
from fuser.optimizer.job import Job
from fuser.optimizer.plan import Plan, fingerprint
from fuser.options import PathLike, Progress, listed, parse_options
from fuser.reporting.output import is_page, report_paths, write_report
from fuser.reporting.report import Report
from fuser.rewriting.pass_manager import Pass, select

type Passes = Iterable[Pass | str] | Pass | str
type Reports = PathLike | Iterable[PathLike] | None

_MODEL = "the model"


class Result:
    """An optimized model, and the report on it."""

    def __init__(self, model: ir.Model, report: Report, inputs: list[tuple[str, Path]]) -> None:
        self._model, self.report, self._inputs = model, report, inputs

    @cached_property
    def model(self) -> onnx.ModelProto:
        return files.to_proto(self._model)

    def save(self, path: PathLike, report: Reports = None) -> None:
        """Write the model, with any edits to `model`, and the `report` files: all of them, or none."""
        with files.Transaction() as transaction:
            self.write(transaction, Path(path), report_paths(report))

    @rare_collections()
    def write(self, transaction: files.Transaction, path: Path | None, reports: list[Path]) -> None:
        """Add the files to a transaction."""
        _check_outputs(path, reports, self._inputs)
        if path is not None:
            edited = "model" in vars(self)
            files.save(files.as_stored(files.load(self.model)) if edited else self._model, path, transaction)
        for each in reports:
            write_report(self.report, each, transaction)


class PassManager:
    """Runs passes, given as objects or by name, in order. Without any it runs the default pipeline."""

    def __init__(self, passes: Passes | None = None) -> None:
        self.passes = None if passes is None else listed(passes)
        for each in self.passes or ():
            if not isinstance(each, Pass | str):
                raise InputError(f"a pass is a name or a fuser.Pass, as from surgeon_pass, not {each!r}")

    def run(self, model: Source, *, report: Reports = None, **options: Any) -> Result:
        """Optimize a copy of `model` and write the `report` files. Other keywords are as in `Options`."""
        reports = report_paths(report)
        result = self.prepare(model, None, reports, **options)
        with files.Transaction() as transaction:
            result.write(transaction, None, reports)
        return result

    @rare_collections()
    @files.reusing_weights()
    def prepare(
        self,
        model: Source,
        path: Path | None,
        reports: list[Path],
        *,
        progress: Progress | None = None,
        **options: Any,
    ) -> Result:
        """Optimize for these files, once it is known that they can be written, but write nothing."""
        plan = Plan.named_in(options)
        planned = dict(plan.options) if plan else {}
        planned_passes = planned.pop("passes", None)
        wanted = PassManager(planned_passes).passes if self.passes is None else self.passes
        settings = parse_options(options, defaults=planned)
        passes = select(wanted, settings)
        inputs = [(_MODEL, Path(model))] if isinstance(model, str | os.PathLike) else []
        inputs += [("the plan", plan.path)] if plan else []
        _check_outputs(path, reports, inputs)
        original = load(model)
        progress = progress or (lambda _: None)
        if settings.samples is not None:
            progress("reading the samples")
        recorded = settings.recorded() | {
            "passes": wanted and [getattr(each, "name", each) for each in wanted]
        }
        job = Job(
            original,
            passes,
            settings,
            plan and plan.fitted_to(original, recorded, settings.samples is not None),
            progress,
        )
        inputs += [*WeightsFiles.of(original).inputs, *(("a sample", each) for each in job.samples.files)]
        _check_outputs(path, reports, inputs)
        optimized, found = job.run(advise=wanted is None)
        found.model, found.fingerprint, found.options = label(model), fingerprint(original), recorded
        if any(map(is_page, reports)):
            _add_profiles(found, job, optimized)
        return Result(optimized, found, inputs)


def optimize(model: Source, *, passes: Passes | None = None, **options: Any) -> Result:
    """Make a model faster and check its answers. Raises `InputError` for a bad model, sample or option."""
    return PassManager(passes).run(model, **options)


def _check_outputs(model: Path | None, reports: list[Path], inputs: list[tuple[str, Path]]) -> None:
    """Each must be writable and no input, except that the result may replace the original."""
    if model is not None:
        check_apart(model, [each for each in inputs if each[0] != _MODEL])
        check_writable(model)
    for path in reports:
        check_apart(path, inputs if model is None else [*inputs, (_MODEL, model)])
        check_writable(path)


def _add_profiles(report: Report, job: Job, optimized: ir.Model) -> None:
    if job.runtime.substitution:
        return
    job.progress("profiling")
    try:
        report.operators_before, report.operators_after = (
            operator_times(job.runtime, model, job.samples.feeds[0])
            for model in (files.as_stored(job.original), optimized)
        )
    except RunError as error:
        report.notes.append(f"Not profiled: {error}")
