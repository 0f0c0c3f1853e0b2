"""Runs passes on copies of the prepared model, and leaves out those that crash."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from fuser.errors import CheckError, PassFailure
from fuser.graph.names import clone
from fuser.options import Options, Progress
from fuser.rewriting.choices import Decisions
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.runtime import Feeds, Runtime, timing
from fuser.samples import Samples
from fuser.text import printable

_TIMING_SECONDS = 2.0


@dataclass
class Build:
    """A model with the passes and decisions that made it."""

    model: ir.Model
    passes: Sequence[Pass]
    context: Context

    @property
    def active(self) -> list[Pass]:
        return [each for each in self.passes if self.context.records[each.name].rewrites]


@dataclass(frozen=True)
class BuildEnvironment:
    """What all builds of one job share."""

    start: ir.Model
    options: Options
    runtime: Runtime
    samples: Samples
    progress: Progress
    left_out: dict[str, str]
    """Why each pass was dropped."""

    def for_fp32(self) -> BuildEnvironment:
        return replace(self, options=replace(self.options, precision="fp32"))

    def context(self, decisions: Decisions) -> Context:
        return Context(self.options, self.runtime, self.samples, self.progress, decisions)

    def build(self, passes: Sequence[Pass], decisions: Decisions, traced: bool = False) -> Build:
        build = Build(clone(self.start), passes, self.context(decisions))
        build.context.trace = (lambda line: print(printable(line), file=sys.stderr)) if traced else None
        try:
            run_passes(build.model, passes, build.context)
        except PassFailure as failure:
            self.leave_out(failure.name, f"failed: {failure.cause}")
            return self.build([each for each in passes if each.name != failure.name], decisions)
        return build

    def without(self, build: Build, unwanted: Sequence[Pass]) -> Build:
        return self.build(
            [each for each in build.passes if each not in unwanted], build.context.decisions.replayed()
        )

    def leave_out(self, name: str, fault: str) -> None:
        if self.options.strict:
            raise CheckError(f"the pass {name} {fault}")
        self.left_out[name] = f"it {fault}"

    def time(
        self,
        baseline: ir.Model,
        candidate: ir.Model,
        resolution: float | None = 0.02,
        inputs: Sequence[Feeds] = (),
    ) -> timing.Speedup:
        self.progress("timing the whole model")
        inputs = inputs or self.samples.for_timing
        return timing.compare(
            self.runtime, baseline, candidate, inputs, _TIMING_SECONDS * len(inputs), resolution
        )
