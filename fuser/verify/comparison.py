"""Whether two models give the same answers, and which is faster."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from fuser.accuracy.budget import Budget
from fuser.accuracy.precisions import added_precision
from fuser.errors import InputError, RunError
from fuser.files import as_stored, reusing_weights
from fuser.files.load import has_weights_as_inputs
from fuser.files.sources import Source, label, load
from fuser.graph.last_token import drops_positions, with_last_token
from fuser.graph.names import clone
from fuser.graph.operators import HALF
from fuser.graph.queries import dims, name_of, overridable_inputs, required_inputs
from fuser.graph.shapes import infer_model
from fuser.options import RUN_OPTIONS, Options, Progress, parse_options
from fuser.runtime import Runtime, cpu_name, timing
from fuser.runtime.capture import Capture
from fuser.runtime.timing import Latency
from fuser.samples import Sample, Samples
from fuser.targets import TARGETS
from fuser.verify.check import TOLERANCE, Verifier
from fuser.verify.divergence import (
    Divergence,
    Snapshot,
    behind_saturation,
    first_divergence,
    is_saturated,
)
from fuser.verify.verdict import ELEMENTWISE, OutputError

_TIMING_SECONDS = 3.0
_LOSSY_DIVERGENCE = 0.05  # of a tensor's range, below which low precision is only rounding
_KEYWORDS = (*RUN_OPTIONS, "metric", "tolerance")


@dataclass
class Comparison:
    passed: bool = False
    same: bool = False
    """Whether the answers agree within the tolerance."""
    fast_enough: bool = True
    metric: str = ELEMENTWISE
    tolerance: float = TOLERANCE
    inputs: str = ""
    outputs: dict[str, OutputError] = field(default_factory=dict)
    excused: bool = False
    """Whether their errors leave out elements that rounding moves as far in the first model."""
    failure: str = ""
    """Why the models differ, if the outputs' errors do not show it."""
    doubt: str = ""
    """Why the answers are not verified although no difference showed."""
    divergence: Divergence | None = None
    latency: Latency | None = None
    min_speedup: float | None = None
    provider: str = ""
    cpu: str = ""
    notes: list[str] = field(default_factory=list)


@reusing_weights()
def compare(
    a: Source,
    b: Source,
    *,
    min_speedup: float | None = None,
    timed: bool = True,
    progress: Progress = lambda _: None,
    **keywords: Any,
) -> Comparison:
    """Judge `b` by `a`. The keywords are `metric`, `tolerance` and those in `options.RUN_OPTIONS`.

    They must agree up to rounding, unless `b` has a precision that `a` lacks: then its budget applies.
    """
    options = parse_options(keywords, allowed=_KEYWORDS)
    if min_speedup is not None and not (timed and min_speedup > 0):
        raise InputError("--min-speedup must be above 0, and needs timing")
    first, second = load(a), load(b)
    if problem := next(_interface_differences(first, second), ""):
        raise InputError(f"{label(a)} and {label(b)} have different interfaces: {problem}")
    if options.samples is not None:
        progress("reading the samples")
    pair = _Pair(first, second, options)
    found = pair.found
    try:
        progress("comparing the answers")
        pair.check_answers(Path(b) if isinstance(b, str | os.PathLike) else None)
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
    """One comparison of two models. A RunError that escapes is the first's; the second's are findings."""

    def __init__(self, a: ir.Model, b: ir.Model, options: Options) -> None:
        self._unchanged = a
        if is_last_token := drops_positions(a, b):
            a = with_last_token(a)
        self._a, self._b, self._options = a, b, options
        self._runtime = Runtime.for_target(TARGETS[options.target], options.threads, options.custom_ops)
        self.found = Comparison(provider=self._runtime.provider, cpu=cpu_name())
        if is_last_token:
            self.found.notes.append("The second model has logits for one position: the last one is compared.")
        narrowed = _with_sizes_of(b, a)
        if narrowed:
            self.found.notes.append("The second model fixes sizes that the first leaves open.")
        if frozen := has_weights_as_inputs(a) and not overridable_inputs(b.graph):
            self.found.notes.append("The second model has made constants of the first one's weight inputs.")
        self._samples = Samples(narrowed or a, replace(options, freeze_weights=frozen), self._runtime)
        self._verifier = Verifier(a, self._runtime, self._samples)

    def check_answers(self, file: Path | None) -> None:
        """Compare the answers. The second model's `file` is loaded too, since our reader repairs faults."""
        found, options = self.found, self._options
        found.inputs = self._samples.describe()
        precision = added_precision(self._a, self._b)
        if options.metric == "auto" and precision == "fp32":
            verdict = self._verifier.check(self._b, tolerance=options.tolerance, same_names=False)
        else:
            budget = Budget(self._a, options, self._runtime, self._samples, precision)
            verdict = self._verifier.check_budget(self._b, budget)
        found.metric, found.tolerance, found.outputs = verdict.metric, verdict.tolerance, verdict.outputs
        found.excused = verdict.excused
        found.notes += filter(None, [*verdict.notes, self._runtime.substitution])
        wrong = [name for name, each in found.outputs.items() if each.error > found.tolerance]
        found.failure = "" if wrong else verdict.mismatch or self._load_failure(file)
        if wrong or (not found.failure and verdict.metric == ELEMENTWISE):
            self._look_inside(wrong)
        found.doubt = "" if wrong or found.failure else verdict.doubt
        found.same = not (wrong or found.failure or found.doubt)

    def time(self) -> None:
        if self._runtime.substitution:
            return
        try:
            a, b, feeds = as_stored(self._unchanged), as_stored(self._b), self._samples.feeds[:1]
            self.found.latency = timing.compare(self._runtime, a, b, feeds, _TIMING_SECONDS, 0.03).latency
            self.found.notes += filter(None, [self._samples.timing_note()])
        except RunError as error:
            self.found.notes.append(f"Not timed: {error}")

    def _load_failure(self, file: Path | None) -> str:
        try:
            if file and not self._runtime.substitution:
                self._runtime.load(file, optimized=False)
        except RunError as error:
            return f"it does not load: {error}"
        return ""

    def _look_inside(self, wrong: list[str]) -> None:
        """Find where the `wrong` outputs start to differ; or else see behind saturated ones."""
        found = self.found
        number = found.outputs[wrong[0]].sample if wrong else 0
        feeds = (self._verifier.inputs or self._samples.feeds)[number]
        if wrong and self._samples.files:
            source = feeds.label if isinstance(feeds, Sample) else "an input that fuser made up"
            found.notes.append(f"Sample {number} is {source}.")
        tolerance = found.tolerance if found.metric in (ELEMENTWISE, "max") else _LOSSY_DIVERGENCE
        try:
            if not wrong:
                answers = Capture(self._runtime, self._a).run(feeds)
                if not (saturated := [name for name in found.outputs if is_saturated(answers[name])]):
                    return
            a, b = (Snapshot(model, self._runtime, feeds) for model in (self._a, self._b))
        except RunError as error:
            found.notes.append(f"The inner tensors could not be compared: {error}")
            return
        if not wrong:
            if not (wrong := [name for name in saturated if behind_saturation(a, b, name, tolerance)]):
                found.notes.append("An output is saturated on the first input, which may hide a difference.")
                return
            found.failure = f"{wrong[0]} is saturated, and what it is made from differs"
        found.divergence = first_divergence(
            a, b, [name for name in wrong if name in a.outputs] or list(a.outputs), tolerance
        )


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
    """How the inputs and outputs differ. Only the outputs' order matters, since inputs are fed by name."""
    ports = {
        "inputs": [sorted(required_inputs(each.graph), key=name_of) for each in (a, b)],
        "outputs": [list(each.graph.outputs) for each in (a, b)],
    }
    for kind, (ours, theirs) in ports.items():
        if (names := list(map(name_of, ours))) != (others := list(map(name_of, theirs))):
            yield f"the {kind} are {names} and {others}"
        for first, second in zip(ours, theirs, strict=False):
            types = {first.dtype, second.dtype}
            if first.dtype and second.dtype and len(types) > 1 and not types <= {ir.DataType.FLOAT, *HALF}:
                yield f"{first.name!r} is {first.dtype.name.lower()} and {second.dtype.name.lower()}"
