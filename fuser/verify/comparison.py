"""Whether two models give the same answers, and which is faster."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import onnx_ir as ir

from fuser.accuracy import Budget, typed_for
from fuser.analysis.inspection import precision_of
from fuser.errors import InputError, RunError
from fuser.files.sources import Source, label, load
from fuser.graph.names import clone
from fuser.graph.queries import dims, name_of, required_inputs
from fuser.graph.seeding import pin_randomness
from fuser.graph.shapes import infer_model
from fuser.optimizer.keywords import parse_options
from fuser.options import Options
from fuser.reporting.report import Latency
from fuser.rewriting.context import Progress
from fuser.runtime import Feeds, Runtime, cpu_name, timing
from fuser.samples import Samples
from fuser.targets import TARGETS
from fuser.verify.check import TOLERANCE, difference
from fuser.verify.divergence import (
    Divergence,
    Snapshot,
    behind_saturation,
    first_divergence,
    furthest_apart,
    is_saturated,
)

_TIMING_SECONDS = 3.0
_LOSSY_DIVERGENCE = 0.05  # of a tensor's range, below which low precision is only rounding
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_KEYWORDS = ("target", "samples", "shape", "metric", "tolerance", "threads")


@dataclass
class OutputError:
    error: float
    sample: int = 0
    """Where the numbers are furthest apart, for the `max` metric."""
    detail: str = ""
    """The numbers that are furthest apart, if the error is over the tolerance."""


@dataclass
class Comparison:
    passed: bool = False
    same: bool = False
    """Whether the answers agree within the tolerance."""
    fast_enough: bool = True
    metric: str = "max"
    tolerance: float = TOLERANCE
    inputs: str = ""
    outputs: dict[str, OutputError] = field(default_factory=dict)
    failure: str = ""
    """Why the models differ, if the outputs' errors do not show it."""
    divergence: Divergence | None = None
    latency: Latency | None = None
    min_speedup: float | None = None
    provider: str = ""
    cpu: str = ""
    notes: list[str] = field(default_factory=list)


def compare(
    a: Source,
    b: Source,
    *,
    min_speedup: float | None = None,
    timed: bool = True,
    progress: Progress = lambda _: None,
    **keywords: Any,
) -> Comparison:
    """Judge `b` by `a`. The keywords are `target`, `samples`, `shape`, `metric`, `tolerance` and `threads`.

    Two fp32 models must agree up to rounding. If either has a lower precision, its accuracy budget applies.
    """
    options = parse_options(keywords, allowed=_KEYWORDS)
    if min_speedup is not None and not (timed and min_speedup > 0):
        raise InputError("--min-speedup must be above 0, and needs timing")
    first, second = load(a), load(b)
    if problem := next(_interface_differences(first, second), ""):
        raise InputError(f"{label(a)} and {label(b)} have different interfaces: {problem}")
    pair = _Pair(first, second, options)
    found = pair.found
    try:
        progress("comparing the answers")
        pair.check_answers()
        if timed and found.outputs:
            progress("timing")
            pair.time()
    except RunError as error:
        raise InputError(f"{label(a)}: it does not run here: {error}") from error
    if min_speedup is not None:
        found.min_speedup = min_speedup
        found.fast_enough = found.latency is not None and found.latency.speedup >= min_speedup
    found.passed = found.same and found.fast_enough
    return found


class _Pair:
    """A RunError that escapes is the first model's. The second one's failures are findings."""

    def __init__(self, a: ir.Model, b: ir.Model, options: Options) -> None:
        self._a, self._b, self._options = a, b, options
        self._runtime = Runtime.for_target(TARGETS[options.target], options.threads)
        narrowed = _with_sizes_of(b, a)
        self._samples = Samples(narrowed or a, options, self._runtime)
        self._saturated: set[str] = set(map(name_of, a.graph.outputs))
        self.found = Comparison(provider=self._runtime.provider, cpu=cpu_name())
        if narrowed:
            self.found.notes.append("The second model fixes sizes that the first leaves open.")

    def check_answers(self) -> None:
        found, options = self.found, self._options
        precision = precision_of(self._a, self._b)
        exact = options.metric in ("auto", "max") and precision == "fp32"
        found.inputs = self._samples.describe()
        if exact:
            found.tolerance = TOLERANCE if options.tolerance is None else options.tolerance
            self._judge_exactly(optimized=True)
            if self._wrong_outputs():  # onnxruntime's own optimizations may get the first model wrong
                self._judge_exactly(optimized=False)
        else:
            self._judge_by_budget("fp16" if precision == "fp32" else precision)
        found.same = not found.failure and not self._wrong_outputs()
        if not found.failure and (not found.same or (exact and self._saturated)):
            self._look_inside()
        if self._runtime.stand_in:
            found.notes.append(self._runtime.stand_in)

    def time(self) -> None:
        if self._runtime.stand_in:
            return
        try:
            a, b = self._runtime.load(self._a), self._runtime.load(self._b)
            paired = timing.compare(a, b, self._samples.feeds[0], _TIMING_SECONDS, resolution=0.03)
        except RunError as error:  # as when they take different float types
            self.found.notes.append(f"Not timed: {error}")
            return
        self.found.latency = Latency(paired.baseline_ms, paired.candidate_ms, paired.speedup)

    def _wrong_outputs(self) -> list[str]:
        return [name for name, each in self.found.outputs.items() if each.error > self.found.tolerance]

    def _feeds(self, index: int) -> Feeds:
        given = self._samples.feeds
        return given[index] if index < len(given) else self._samples.other_sizes[index - len(given)]

    def _judge_exactly(self, optimized: bool) -> None:
        found, session = self.found, None
        reference = self._runtime.load(pin_randomness(self._a), optimized=optimized)
        found.outputs = {}
        for index, feeds in enumerate(chain(self._samples.feeds, self._samples.other_sizes)):
            want = reference.run(feeds)
            self._saturated &= {name for name, output in want.items() if is_saturated(output)}
            try:
                session = session or self._runtime.load(pin_randomness(self._b))
                got = session.run(feeds)
            except RunError as error:
                found.outputs, found.failure = {}, f"the second model does not run: {error}"
                return
            for name in want:
                size = difference(want[name], got[name])
                if name not in found.outputs or size > found.outputs[name].error:
                    detail = furthest_apart(want[name], got[name]) if size > found.tolerance else ""
                    found.outputs[name] = OutputError(size, index, detail)

    def _judge_by_budget(self, precision: str) -> None:
        found = self.found
        budget = Budget(self._a, self._options, self._runtime, self._samples, precision)
        score = budget.judge(self._b, budget.all_samples)
        found.metric, found.tolerance = budget.metric, budget.tolerance
        found.outputs = {name: OutputError(error) for name, error in score.outputs.items()}
        if not found.outputs:
            found.failure = f"the second model does not run: {score.worst}"
        elif budget.caveat:
            found.notes.append(budget.caveat)

    def _look_inside(self) -> None:
        found = self.found
        wrong = [name for name in map(name_of, self._a.graph.outputs) if name in self._wrong_outputs()]
        feeds = self._feeds(found.outputs[wrong[0]].sample if wrong else 0)
        tolerance = found.tolerance if found.metric == "max" else _LOSSY_DIVERGENCE
        try:
            a, b = (Snapshot(model, self._runtime, typed_for(model, feeds)) for model in (self._a, self._b))
        except RunError as error:
            found.notes.append(f"The inner tensors could not be compared: {error}")
            return
        if found.same:
            wrong = [name for name in sorted(self._saturated) if behind_saturation(a, b, name, tolerance)]
            if not wrong:
                found.notes.append("An output is saturated on these inputs, which may hide a difference.")
                return
            found.same, found.failure = False, f"{wrong[0]} is saturated, and what it is made from differs"
        found.divergence = first_divergence(a, b, wrong or list(a.outputs), tolerance)


def _with_sizes_of(fixed: ir.Model, model: ir.Model) -> ir.Model | None:
    """A copy of `model` that has the other's input sizes where it had none, if there is such a place."""
    narrowed, changed = clone(model), False
    sizes = {value.name: dims(value) for value in required_inputs(fixed.graph)}
    for value in required_inputs(narrowed.graph):
        ours, theirs = dims(value), sizes[value.name]
        if theirs is None or (ours is not None and len(ours) != len(theirs)):
            continue
        merged = tuple(
            b if isinstance(b, int) and not isinstance(a, int) else a
            for a, b in zip(ours or theirs, theirs, strict=True)
        )
        if merged != ours:
            value.shape, changed = ir.Shape(merged), True
    if not changed:
        return None
    infer_model(narrowed)
    return narrowed


def _interface_differences(a: ir.Model, b: ir.Model) -> Iterator[str]:
    ports = {
        "inputs": (required_inputs(a.graph), required_inputs(b.graph)),
        "outputs": (list(a.graph.outputs), list(b.graph.outputs)),
    }
    for kind, sides in ports.items():
        ours, theirs = ({name_of(value): value.dtype for value in values} for values in sides)
        if ours.keys() != theirs.keys():
            yield f"the {kind} are {list(ours)} and {list(theirs)}"
        for name, first in ours.items():
            second = theirs.get(name)
            if first and second and first != second and not (first in _FLOATS and second in _FLOATS):
                yield f"{name!r} is {first.name.lower()} and {second.name.lower()}"
