"""Compares a candidate with the original up to float rounding.

Only one model is loaded at a time: the original answers a batch of inputs, and the others follow in turn.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError, RunTimeout
from fuser.files import as_stored
from fuser.graph.queries import Array, name_of
from fuser.graph.seeding import has_random_nodes, seeded
from fuser.runtime import Feeds, Runtime, typed_for
from fuser.runtime.capture import Capture
from fuser.runtime.timing import timeout_after
from fuser.samples import Sample
from fuser.verify.elements import Answer
from fuser.verify.perturbation import Perturbation
from fuser.verify.verdict import OutputError, Verdict

_BATCH_BYTES = 2**28
_LEAST_BATCH_BYTES = 2**26
"""A batch is held several times over. Only a model that is slow to load again is worth a large one."""
_MARGIN = 8
"""An error counts as rounding if it is at most this many times what a perturbation causes."""
_MOST_PERTURBATIONS = 8
_FEW_ELEMENTS = 16
_STRAYS = 0.01
_FAR = 10
"""An element that is off by this many tolerances is wrong, even if rounding explains it."""
_SATURATED = 1e-6  # smaller errors are those of a Sigmoid near zero

type Answers = dict[str, Answer]
type Trial = list[Answers | RunError]
"""A model's answers to each input of a batch."""


@dataclass(eq=False)
class _Difference:
    """The elements of one tensor that are over the tolerance, in one run."""

    run: int
    name: str
    want: Answer
    got: Answer
    unexplained: Array
    """A mask; or True alone if the structures differ."""

    def error(self) -> OutputError:
        want, got = self.want.numbers, self.got.numbers
        if self.want.structure != self.got.structure:
            return OutputError(np.inf, self.run, f"expected {_described(want)}, got {_described(got)}")
        errors = np.where(self.unexplained, _relative_errors(self.want, self.got), 0)
        at = np.unravel_index(errors.argmax(), errors.shape)
        detail = f"at {list(map(int, at))}: expected {want[at]!s}, got {got[at]!s}"
        return OutputError(float(errors[at]), self.run, detail)

    def __str__(self) -> str:
        return f"{self.name} differs ({self.error().detail})"


class Batch:
    """Some inputs with the original's answers. Each trial is a new session, so random nodes keep step."""

    def __init__(self, original: ir.Model, runtime: Runtime, verdict: Verdict, inner: Sequence[str]) -> None:
        """`inner` names the tensors to compare in the thorough runs."""
        self._original, self._runtime, self._verdict, self._inner = original, runtime, verdict, inner
        self._outputs = [name_of(value) for value in original.graph.outputs]
        self._feeds: list[Feeds] = []
        self._numbers: list[int] = []
        self._slowest, self._thorough = 0.0, 0
        self._perturbed: dict[int, dict[int, Answers | RunError]] = defaultdict(dict)
        """By the number of the perturbation, then by run."""
        self.answers: list[Answers] = []

    def fill(self, pending: deque[int], inputs: Sequence[Feeds], thorough: int) -> None:
        """Take as many of the `pending` inputs as fit. The first `thorough` get inner tensors."""
        capture, size = Capture(self._runtime, self._original, self._inner, true_half=True), 0
        stored = (each.const_value for each in self._original.graph.initializers.values())
        weights = sum(each.nbytes for each in stored if each is not None)
        while pending and size < min(_LEAST_BATCH_BYTES + 2 * weights, _BATCH_BYTES):
            feeds, start = inputs[number := pending.popleft()], time.perf_counter()
            is_thorough = len(self.answers) < thorough
            try:
                found = capture.run(feeds, only=() if is_thorough else self._outputs)
            except RunError as error:
                raise Sample.blamed(feeds, error) from None
            self._slowest = max(self._slowest, time.perf_counter() - start)
            self._thorough += is_thorough
            names = [*self._inner, *self._outputs] if is_thorough else self._outputs
            self.answers.append({name: Answer.of(found[name]) for name in names})
            self._feeds.append(feeds)
            self._numbers.append(number)
            size += sum(getattr(each, "nbytes", 0) for each in (*feeds.values(), *map(found.get, names)))

    def mismatch(self, candidate: ir.Model) -> str:
        """What the candidate gets wrong, as written or as users load it. The rest goes into the verdict."""
        if wrong := self._judge(self._as_written(candidate, self._thorough)):
            return wrong
        loaded = self._as_loaded(candidate)
        if self._is_right(loaded):
            return self._judge(loaded)
        if wrong := self._judge(self._as_written(candidate, len(self._feeds))):
            return wrong
        theirs = self._as_loaded(self._original)
        if wrong := self._judge(loaded, theirs):
            return f"{wrong} once onnxruntime has optimized it"
        if all(isinstance(each, RunError) for each in loaded):
            self._verdict.doubt = f"onnxruntime's optimizations break the original too: {loaded[0]}"
        elif found := self._differences(theirs):
            self._verdict.runtime_bug = str(found[0])
        return ""

    def _as_written(self, model: ir.Model, count: int) -> Trial:
        load = partial(Capture, self._runtime, model, self._inner, true_half=True)
        return self._trial(load, range(count))

    def _as_loaded(self, model: ir.Model) -> Trial:
        load = partial(self._runtime.load, seeded(as_stored(model)))
        return self._trial(load, range(len(self._feeds)), partial(typed_for, model))

    def _trial(
        self, load: Callable[[], Any], runs: Sequence[int], adapt: Callable[[Feeds], Feeds] = dict
    ) -> Trial:
        """The answers of a new session to the inputs of these runs."""
        trial: Trial = []
        try:
            session: Any = load() if runs else None
        except RunError as error:
            return [error] * len(runs)
        for run in runs:
            try:
                found = session.run(adapt(self._feeds[run]), timeout_after(self._slowest))
                trial.append({name: Answer.of(found[name]) for name in self.answers[run] if name in found})
            except RunTimeout as error:
                return trial + [error] * (len(runs) - len(trial))
            except RunError as error:
                trial.append(error)
        return trial

    def _is_right(self, trial: Trial) -> bool:
        runs = not any(isinstance(each, RunError) for each in trial)
        return runs and not self._unexplained(self._differences(trial))

    def _judge(self, trial: Trial, optimized_original: Trial | None = None) -> str:
        """Record the errors. An answer that the optimized original shares is no fault of the candidate."""
        verdict = self._verdict
        for run, answers in enumerate(trial):
            fails_too = optimized_original is not None and isinstance(optimized_original[run], RunError)
            if isinstance(answers, RunError) and not fails_too:
                verdict.outputs.clear()
                return f"it does not run: {answers}"
        differences = self._differences(trial, optimized_original)
        wrong = self._unexplained(differences)
        for run, answers in enumerate(trial):
            for name in self._outputs if isinstance(answers, dict) else ():
                error = _relative_errors(self.answers[run][name], answers[name])  # type: ignore[index]
                largest = float(error.max(initial=0, where=error <= verdict.tolerance))
                largest = min(largest, verdict.tolerance)  # in float32 the tolerance may round up
                verdict.record(name, OutputError(largest, self._numbers[run]))
        for each in (each for each in differences if each.name in self._outputs):
            if each in wrong:
                verdict.record(each.name, replace(each.error(), sample=self._numbers[each.run]))
            elif optimized_original is None:
                self._weigh_excuse(each)
        return str(wrong[0]) if wrong else ""

    def _differences(self, trial: Trial, alternative: Trial | None = None) -> list[_Difference]:
        found = []
        for run, (wanted, answers) in enumerate(zip(self.answers, trial, strict=False)):
            other = alternative and alternative[run]
            for name, got in answers.items() if isinstance(answers, dict) else ():
                want = wanted[name]
                over = _relative_errors(want, got) > self._verdict.tolerance
                if isinstance(other, dict) and over.any() and other[name].structure == got.structure:
                    want, over = (
                        other[name],
                        over & (_relative_errors(other[name], got) > self._verdict.tolerance),
                    )
                if over.any():
                    found.append(_Difference(run, name, want, got, over))
        return found

    def _unexplained(self, differences: list[_Difference]) -> list[_Difference]:
        """The differences that rounding does not explain: no perturbation moves the original as far."""
        before = np.inf
        for number in range(_MOST_PERTURBATIONS):
            differences = [each for each in differences if each.unexplained.any()]
            if number % 2 == 0:
                left = sum(int(each.unexplained.sum()) for each in differences)
                if not left or left > max(before / 2, _FEW_ELEMENTS):  # too many left to explain
                    break
                before = left
            for each, moved in self._perturbed_answers(number, differences).items():
                each.unexplained = each.unexplained & ~self._is_as_sensitive(each, moved)
        differences = [each for each in differences if each.unexplained.any()]
        first = self._perturbed_answers(0, differences)
        return [each for each in differences if each not in first or not self._is_chaotic(each, first[each])]

    def _is_chaotic(self, difference: _Difference, moved: Answer) -> bool:
        """Whether rounding moves so many elements far that a few perturbations will miss some."""
        want = self.answers[difference.run][difference.name]
        far = _relative_errors(want, moved) > _FAR * self._verdict.tolerance
        return bool(difference.unexplained.sum() < _STRAYS * far.sum())

    def _is_as_sensitive(self, difference: _Difference, moved: Answer) -> Array:
        original, want, got = self.answers[difference.run][difference.name], difference.want, difference.got
        if want.structure != got.structure or not (moved.structure == original.structure == want.structure):
            return np.array(want.structure != got.structure and moved.structure != original.structure)
        return np.asarray(want.distances(got) <= _MARGIN * original.distances(moved))

    def _perturbed_answers(self, number: int, differences: list[_Difference]) -> dict[_Difference, Answer]:
        """What the perturbed original gives for each tensor that differs, where it runs.

        Most runs have no difference, and inner tensors are large, so both are asked for only on demand.
        """
        known = self._perturbed[number]

        def is_missing(difference: _Difference) -> bool:
            found = known.get(difference.run, {})
            return isinstance(found, dict) and difference.name not in found

        runs: Sequence[int] = sorted({each.run for each in differences if is_missing(each)})
        if runs:
            runs = range(runs[-1] + 1) if has_random_nodes(self._original) else runs
            inner = self._inner if any(each.name in self._inner for each in differences) else ()
            change = Perturbation(number)
            model = change.of_model(self._original)
            load = partial(Capture, self._runtime, model, inner, true_half=True, in_place=True)
            known.update(zip(runs, self._trial(load, runs, change.of_feeds), strict=True))
        return {each: found[each.name] for each in differences if isinstance(found := known[each.run], dict)}

    def _weigh_excuse(self, difference: _Difference) -> None:
        """Record a difference that is put down to rounding: as a doubt if most elements are far off."""
        verdict, name, want, got = self._verdict, difference.name, difference.want, difference.got
        verdict.excused = True
        far = _relative_errors(want, got) > _FAR * verdict.tolerance
        is_unexplained = want.structure != got.structure or difference.unexplained.any()
        if is_unexplained or np.mean(far & (want.distances(got) > _SATURATED)) > 0.5:
            verdict.doubt = f"{name} differs, but the original's own moves as far under float rounding"
        elif (error := want.range_error(got)) > verdict.tolerance:
            how = f"by up to {error:.2g} of its range" if np.isfinite(error) else "in some elements"
            verdict.sensitivity = f"{name} differs {how}"


def _relative_errors(want: Answer, got: Answer) -> Array:
    if want.structure != got.structure:
        return np.array(np.inf)
    distances = want.distances(got)
    with np.errstate(over="ignore"):
        return np.asarray(distances / want.scales if distances.any() else distances)


def _described(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"
