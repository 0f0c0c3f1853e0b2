"""Checks on onnxruntime that a rewritten model gives the original's answers.

Only one model is loaded at a time: the original answers a batch of inputs, and the others follow in turn.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError, RunError
from fuser.graph.queries import is_constant, name_of, operands, subgraphs, walk
from fuser.graph.seeding import pin_randomness
from fuser.runtime import Feeds, Runtime
from fuser.samples import Sample
from fuser.verify.perturbation import nudged_feeds, nudged_model

TOLERANCE = 1e-3
"""Of a float32 tensor's largest value."""
_SMALLEST_RANGE = 1e-3  # the runtime's Sigmoid and Tanh err by 1e-7 however small their result is
_COARSER = {ir.DataType.FLOAT16: 10, ir.DataType.BFLOAT16: 50}
_ROUNDING_MARGIN = 10
_TENSORS_NEAR_OUTPUTS, _TENSORS_ELSEWHERE = 12, 12
_THOROUGH_RUNS = 3
_BATCH_BYTES = 2**28

Place = tuple[int, str]
"""A run of a batch, and a tensor's name."""


@dataclass
class Verdict:
    mismatch: str = ""
    largest_error: float = 0.0
    runs: int = 0
    inner_tensors: int = 0
    runtime_bug: str = ""
    """A mismatch that the original shows too once the runtime has optimized it."""
    unsteady: str = ""
    """A mismatch that the original shows too once its numbers change in their last bits."""

    @property
    def notes(self) -> Iterator[str]:
        if self.runtime_bug:
            yield f"onnxruntime's own optimizations get the original wrong too ({self.runtime_bug})."
        if self.unsteady:
            yield f"The original is as sensitive to float rounding, so this counts as equal: {self.unsteady}."


@dataclass
class _Trial:
    """How a model's answers differ from the original's. What it failed to compute differs infinitely."""

    errors: dict[Place, float] = field(default_factory=dict)
    failure: str = ""

    def explain(self, place: Place) -> str:
        if math.isfinite(error := self.errors[place]):
            return f"{place[1]} differs by {error:.2g} of its range"
        return self.failure or f"{place[1]} differs in its type, shape, integers or non-finite values"


def difference(want: Any, got: Any) -> float:
    """The largest error over the largest value; infinite if shapes, integers or non-finite values differ."""
    if isinstance(want, Mapping) and isinstance(got, Mapping) and want.keys() == got.keys():
        return difference(np.array(list(want.values())), np.array([got[key] for key in want]))
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        return max(map(difference, want, got), default=0.0)
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        return 0.0 if want is got else np.inf
    if want.shape != got.shape or "float" not in want.dtype.name:
        return 0.0 if np.array_equal(want, got) else np.inf
    if want.itemsize < 4:
        want, got = want.astype(np.float32), got.astype(np.float32)
    finite = np.isfinite(want)
    if not finite.all():
        if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
            return np.inf
        want, got = want[finite], got[finite]
    error = float(np.abs(want - got).max(initial=0)) / max(
        float(np.abs(want).max(initial=0)), _SMALLEST_RANGE
    )
    return np.inf if np.isnan(error) else error


class _Batch:
    """Some inputs with the original's answers. Each trial is a new session, so random nodes keep step."""

    def __init__(self, original: ir.Model, runtime: Runtime, inner: Sequence[str]) -> None:
        self._original, self._runtime, self._inner = original, runtime, inner
        self._outputs = [name_of(value) for value in original.graph.outputs]
        self.runs: list[tuple[Feeds, dict[str, Any]]] = []
        self.thorough = 0
        """How many of the first runs have inner tensors."""

    def fill(self, pending: deque[int], feeds: Sequence[Feeds], thorough: int) -> None:
        session, size = self._runtime.load(self._original, optimized=False, expose=self._inner), 0
        while pending and size < _BATCH_BYTES:
            fed = feeds[pending.popleft()]
            try:
                answers = session.run(fed)
            except RunError as error:
                if isinstance(fed, Sample):
                    raise InputError(f"{fed.label}: the model fails on this sample: {error}") from error
                raise
            if len(self.runs) < thorough:
                self.thorough += 1
            else:
                answers = {name: answers[name] for name in self._outputs}
            self.runs.append((fed, answers))
            size += sum(getattr(each, "nbytes", 0) for each in (*fed.values(), *answers.values()))

    def as_written(self, model: ir.Model, count: int | None = None) -> _Trial:
        return self._trial(model, [fed for fed, _ in self.runs[:count]], optimized=False)

    def as_loaded(self, model: ir.Model) -> _Trial:
        return self._trial(model, [fed for fed, _ in self.runs], optimized=True)

    @cached_property
    def rounding(self) -> dict[Place, float]:
        """How far the original's answers move when its weights and inputs change in their last bits."""
        feeds = [nudged_feeds(fed) for fed, _ in self.runs]
        trial = self._trial(nudged_model(self._original), feeds, optimized=False)
        return {} if trial.failure else trial.errors

    def _trial(self, model: ir.Model, feeds: Sequence[Feeds], optimized: bool) -> _Trial:
        trial = _Trial({(run, name): math.inf for run in range(len(feeds)) for name in self._outputs})
        if not feeds:
            return trial
        try:
            session = self._runtime.load(model, optimized=optimized, expose=() if optimized else self._inner)
            for run, fed in enumerate(feeds):
                found, wanted = session.run(fed), self.runs[run][1]
                trial.errors |= {(run, n): _error(want, found[n]) for n, want in wanted.items() if n in found}
        except RunError as error:
            trial.failure = f"the result does not run: {error}"
        return trial


def _error(want: Any, got: Any) -> float:
    return difference(want, got) if getattr(want, "dtype", None) == getattr(got, "dtype", None) else math.inf


class Verifier:
    """Compares candidates with one original. The last of the `feeds` may be the one of another size."""

    def __init__(self, original: ir.Model, runtime: Runtime, feeds: Sequence[Feeds]) -> None:
        self._original, self._runtime, self._feeds = pin_randomness(original), runtime, feeds
        self._outputs = [name_of(value) for value in original.graph.outputs]
        types = {value.dtype for node in walk(original.graph) for value in node.outputs}
        self.tolerance = TOLERANCE * max((_COARSER[each] for each in _COARSER if each in types), default=1)

    def check(self, candidate: ir.Model) -> Verdict:
        """Run the candidate as written and as users load it, against the original as written.

        Raises RunError if the original gives nothing to compare with, or InputError if a sample is why.
        """
        if missing := set(self._outputs).difference(map(name_of, candidate.graph.outputs)):
            return Verdict(f"the output {min(missing)} is gone")
        candidate = pin_randomness(candidate)
        inner = _telling_tensors(self._original, candidate)
        verdict, only_nan = Verdict(inner_tensors=len(inner)), True
        pending = deque([0, *reversed(range(1, len(self._feeds)))])  # the other size gets a thorough run
        while pending and not verdict.mismatch:
            batch = _Batch(self._original, self._runtime, inner if verdict.runs < _THOROUGH_RUNS else ())
            batch.fill(pending, self._feeds, _THOROUGH_RUNS - verdict.runs)
            verdict.mismatch = self._mismatch(candidate, batch, verdict)
            verdict.runs += len(batch.runs)
            only_nan &= all(_is_nan(answers[name]) for _, answers in batch.runs for name in self._outputs)
        if only_nan and not verdict.mismatch:
            raise RunError("all its outputs are NaN on these inputs")
        return verdict

    def _mismatch(self, candidate: ir.Model, batch: _Batch, verdict: Verdict) -> str:
        written = batch.as_written(candidate, batch.thorough)
        if wrong := self._wrong_places(written, batch, verdict):
            return written.explain(wrong[0])
        loaded = batch.as_loaded(candidate)
        if wrong := self._wrong_places(loaded, batch, verdict):
            written = batch.as_written(candidate)
            if also := self._wrong_places(written, batch, verdict):
                return written.explain(also[0])
            theirs = batch.as_loaded(self._original)
            if ours := [place for place in wrong if theirs.errors[place] <= self.tolerance]:
                return f"{loaded.explain(ours[0])} once onnxruntime has optimized it"
            verdict.runtime_bug = theirs.explain(wrong[0]).replace("the result", "it", 1)
        return ""

    def _wrong_places(self, trial: _Trial, batch: _Batch, verdict: Verdict) -> list[Place]:
        wrong = []
        for place, error in trial.errors.items():
            if error > self.tolerance:
                if trial.failure or error > _ROUNDING_MARGIN * batch.rounding.get(place, 0):
                    wrong.append(place)
                    continue
                verdict.unsteady = verdict.unsteady or trial.explain(place)
            if place[1] in self._outputs and math.isfinite(error):
                verdict.largest_error = max(verdict.largest_error, error)
        return wrong


def _is_nan(output: Any) -> bool:
    is_float = isinstance(output, np.ndarray) and output.dtype.kind == "f"
    return is_float and output.size > 0 and bool(np.isnan(output).all())


def _telling_tensors(original: ir.Model, candidate: ir.Model) -> list[str]:
    """Inner tensors of both models, which show errors that a saturated output hides."""
    common = set(_inner_tensors(original))
    names = dict.fromkeys(name for name in _inner_tensors(candidate) if name in common)
    near = islice((name for name in _back_from_outputs(candidate) if name in names), _TENSORS_NEAR_OUTPUTS)
    chosen = {*near, *list(names)[:: len(names) // _TENSORS_ELSEWHERE + 1]}
    return [name for name in names if name in chosen]


def _back_from_outputs(model: ir.Model) -> Iterator[str]:
    """Breadth first, so that each head of the model gets its turn."""
    pending, seen = deque(model.graph.outputs), set(model.graph.outputs)
    while pending:
        yield name_of(value := pending.popleft())
        if (source := value.producer()) is not None:
            readers = [source, *(node for body in subgraphs(source) for node in walk(body))]
            new = dict.fromkeys(each for node in readers for each in operands(node) if each not in seen)
            pending += new
            seen.update(new)


def _inner_tensors(model: ir.Model) -> Iterator[str]:
    floats = [ir.TensorType(each) for each in (ir.DataType.FLOAT, ir.DataType.DOUBLE)]
    for value in (value for node in model.graph if node.inputs for value in node.outputs):
        if value.type in floats and value.uses() and not value.is_graph_output() and not is_constant(value):
            yield name_of(value)
