"""Checks on onnxruntime that a rewritten model gives the original's answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph import is_constant, name_of
from fuser.pinning import pin_randomness
from fuser.runtime import Feeds, Runtime, Session

TOLERANCE = 1e-3
"""Of a float32 tensor's largest value."""
_SMALLEST_RANGE = 1e-3  # the runtime's Sigmoid and Tanh err by 1e-7 however small their result is
_COARSER = {"float16": 10, "bfloat16": 50}
_MOST_INNER_TENSORS = 24
_RUNS_WITH_INNER_TENSORS = 2


@dataclass
class Verdict:
    mismatch: str = ""
    largest_error: float = 0.0
    runs: int = 0
    inner_tensors: int = 0
    runtime_bug: str = ""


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


class Verifier:
    """Compares candidates with one original. Raises RunError if the original itself cannot run."""

    def __init__(self, original: ir.Model, runtime: Runtime, feeds: Sequence[Feeds]) -> None:
        self._original, self._runtime, self._feeds = pin_randomness(original), runtime, feeds
        self._outputs = [name_of(value) for value in original.graph.outputs]
        types = {value.dtype for node in original.graph for value in node.outputs if value.dtype}
        self.tolerance = TOLERANCE * max((_COARSER.get(t.name.lower(), 1) for t in types), default=1)

    def check(self, candidate: ir.Model) -> Verdict:
        """Run the candidate as written and as users load it, against the original as written."""
        candidate = pin_randomness(candidate)
        inner = self._surviving_tensors(candidate)
        verdict = Verdict(inner_tensors=len(inner))
        reference = self._runtime.load(self._original, optimized=False, expose=inner)
        try:
            written = self._runtime.load(candidate, optimized=False, expose=inner)
        except RunError as error:
            return Verdict(f"the result does not load: {error}")
        loaded = _try_load(self._runtime, candidate)
        for index, feeds in enumerate(self._feeds):
            want = reference.run(feeds)
            if index < _RUNS_WITH_INNER_TENSORS or index == len(self._feeds) - 1:
                verdict.mismatch = self._mismatch(want, written, feeds, verdict)
            if not verdict.mismatch and (problem := self._mismatch(want, loaded, feeds, verdict)):
                if self._mismatch(want, self._original_as_loaded, feeds, Verdict()):
                    verdict.runtime_bug = problem
                    verdict.mismatch = self._mismatch(want, written, feeds, verdict)
                else:
                    verdict.mismatch = f"{problem} once onnxruntime has optimized it"
            if verdict.mismatch:
                break
            verdict.runs += 1
        return verdict

    @cached_property
    def _original_as_loaded(self) -> Session | RunError:
        return _try_load(self._runtime, self._original)

    def _mismatch(
        self, want: dict[str, Any], session: Session | RunError, feeds: Feeds, verdict: Verdict
    ) -> str:
        try:
            if isinstance(session, RunError):
                raise session
            errors = {name: difference(want[name], got) for name, got in session.run(feeds).items()}
        except RunError as error:
            return f"the result does not run: {error}"
        for name, size in errors.items():
            if size > self.tolerance:
                return f"{name} differs by {size:.2g} of its range"
        verdict.largest_error = max(verdict.largest_error, *(errors[name] for name in self._outputs))
        return ""

    def _surviving_tensors(self, candidate: ir.Model) -> list[str]:
        """Inner tensors of both models. A saturated output hides errors that these show."""
        common = set(_inner_tensors(self._original))
        names = [name for name in _inner_tensors(candidate) if name in common]
        last = _MOST_INNER_TENSORS // 3
        early = names[:-last]
        return early[:: len(early) // (_MOST_INNER_TENSORS - last) + 1] + names[-last:]


def _inner_tensors(model: ir.Model) -> Iterator[str]:
    for value in (value for node in model.graph if node.inputs for value in node.outputs):
        is_float = value.type == ir.TensorType(ir.DataType.FLOAT)
        if is_float and value.uses() and not value.is_graph_output() and not is_constant(value):
            yield name_of(value)


def _try_load(runtime: Runtime, model: ir.Model) -> Session | RunError:
    try:
        return runtime.load(model)
    except RunError as error:
        return error
