"""The one check that a model gives the original's answers, for `optimize`, `compare` and `fuser.testing`."""

from collections import deque
from collections.abc import Sequence
from functools import cache, partial

import onnx_ir as ir

from fuser.accuracy.budget import Budget
from fuser.errors import RunError
from fuser.files import as_stored
from fuser.graph.queries import dims, is_constant, name_of
from fuser.runtime import Feeds, Runtime, typed_for
from fuser.runtime.emulation import half_types, needs_emulation
from fuser.samples import Samples
from fuser.verify.coverage import Coverage
from fuser.verify.elements import Answer
from fuser.verify.exact import Batch
from fuser.verify.gates import gated_gap
from fuser.verify.inner_tensors import common_tensors
from fuser.verify.monotony import Monotony
from fuser.verify.verdict import ELEMENTWISE, OutputError, Verdict

TOLERANCE = 1e-3
"""Of a float32 element's scale."""
_COARSER = {ir.DataType.FLOAT16: 10, ir.DataType.BFLOAT16: 50}
_THOROUGH_RUNS = 3


class Verifier:
    """Judges candidates by one original.

    A check raises RunError if the original gives nothing to compare with, or InputError if a sample is why.
    """

    def __init__(self, original: ir.Model, runtime: Runtime, samples: Samples) -> None:
        self._original, self._runtime, self._samples = original, runtime, samples
        self.inputs: Sequence[Feeds] = []
        """Those of the last exact check, which `OutputError.sample` counts."""

    def check(
        self,
        candidate: ir.Model,
        *,
        tolerance: float | None = None,
        same_names: bool = True,
        brief: bool = False,
    ) -> Verdict:
        """Require the same answers up to rounding. With `same_names`, inner tensors are paired by name.

        `brief` tries only a sample of each size, and the made-up inputs.
        """
        coarsest = max((_COARSER[each] for each in half_types(self._original)), default=1)
        verdict = Verdict(ELEMENTWISE, TOLERANCE * coarsest if tolerance is None else tolerance)
        if self._is_unfit(candidate, verdict):
            return verdict
        inner = common_tensors(self._original, candidate) if same_names else []
        verdict.inner_tensors, blank = len(inner), self._varying_outputs()
        coverage = Coverage(self._original, candidate, self._runtime)
        monotony = Monotony(self._original)
        for further in (False, True):
            self.inputs = inputs = self._samples.for_verification(further, brief)
            new = range(verdict.runs, len(inputs))
            pending = deque([*new[:1], *reversed(new[1:])])  # made-up inputs come last, and get thorough runs
            while pending and not verdict.mismatch:
                thorough = _THOROUGH_RUNS - verdict.runs
                batch = Batch(self._original, self._runtime, verdict, inner if thorough > 0 else ())
                batch.fill(pending, inputs, thorough)
                verdict.mismatch = batch.mismatch(candidate)
                verdict.runs += len(batch.answers)
                blank = [name for name in blank if all(answers[name].is_blank for answers in batch.answers)]
                for answers in batch.answers:
                    monotony.add(answers)
            if verdict.mismatch:
                return verdict
            coverage.run(inputs[new.start :])
            if not (gap := _blankness(blank) or coverage.gap) and (inner or not monotony.is_thin):
                break
        verdict.doubt = verdict.doubt or gap or ("" if inner else monotony.gap)
        return verdict

    def check_budget(self, candidate: ir.Model, budget: Budget | None) -> Verdict:
        """Hold the candidate to an accuracy budget on all samples: in true half, and as users load it.

        Without a budget, only see that it runs.
        """
        if budget is None:
            verdict = Verdict(
                doubt="random inputs say nothing of a lower precision's accuracy; give --samples"
            )
            if not self._is_unfit(candidate, verdict):
                verdict.mismatch = self._failure_on(
                    candidate, [*self._samples.feeds, *self._samples.variations]
                )
            return verdict
        verdict = Verdict(budget.metric, budget.tolerance)
        if self._is_unfit(candidate, verdict):
            return verdict
        stored, runtime, samples = as_stored(candidate), self._runtime, self._samples
        verdict.runs, verdict.remarks = len(samples.feeds), list(budget.notes)
        for load in [budget.load, runtime.load][: 1 + (needs_emulation(stored) and not runtime.substitution)]:
            score = budget.judge(stored, budget.all_samples, load)
            if not score.outputs:
                return Verdict(budget.metric, budget.tolerance, f"it does not run: {score.worst}")
            for name, error in score.outputs.items():
                verdict.record(name, OutputError(error))
            if score.error > budget.tolerance:
                verdict.mismatch = (
                    f"{score.worst} errs by {score.error:.2g}, over the tolerance of {budget.tolerance:g}"
                )
                return verdict
        verdict.mismatch = self._failure_on(stored, samples.variations)
        coverage = Coverage(self._original, candidate, runtime)
        coverage.run(samples.feeds)
        verdict.doubt = (
            self._emptiness(budget)
            or coverage.gap
            or gated_gap(self._original, candidate, runtime, samples.feeds)
        )
        return verdict

    def _is_unfit(self, candidate: ir.Model, verdict: Verdict) -> bool:
        """Whether the check ends early: an output is gone, or there are no inputs and it does not load."""
        if gone := {value.name for value in self._original.graph.outputs}.difference(
            map(name_of, candidate.graph.outputs)
        ):
            verdict.mismatch = f"the output {min(map(str, gone))} is gone"
            return True
        try:
            return not self._samples.feeds
        except RunError:
            self._runtime.load(as_stored(self._original))
            try:
                self._runtime.load(as_stored(candidate))
            except RunError as error:
                verdict.mismatch = f"it does not load: {error}"
                return True
            raise

    def _failure_on(self, candidate: ir.Model, inputs: Sequence[Feeds]) -> str:
        """Made-up inputs show whether a lossy model runs, but not how well."""
        failures = self._failures(candidate, inputs)
        theirs = self._failures(as_stored(self._original), [inputs[index] for index in failures])
        ours = [failure for position, failure in enumerate(failures.values()) if position not in theirs]
        return f"it does not run on an input that the original takes: {ours[0]}" if ours else ""

    def _failures(self, model: ir.Model, inputs: Sequence[Feeds]) -> dict[int, RunError]:
        load, failures = cache(partial(self._runtime.load, model)), {}
        for index, feeds in enumerate(inputs):
            try:
                load().run(typed_for(model, feeds))
            except RunError as error:
                failures[index] = error
        return failures

    def _varying_outputs(self) -> list[str]:
        outputs = self._original.graph.outputs
        return [
            name_of(value) for value in outputs if not is_constant(value) and 0 not in (dims(value) or ())
        ]

    def _emptiness(self, budget: Budget) -> str:
        """Why the original's answers to the samples could not show a loss of accuracy, or nothing."""
        blank = [name for name in self._varying_outputs() if name in budget.outputs]
        monotony = Monotony(self._original)
        for index in budget.all_samples:
            monotony.add(answers := {name: Answer.of(each) for name, each in budget.answers[index].items()})
            if not (blank := [name for name in blank if answers[name].is_blank]) and not monotony.gap:
                break
        return _blankness(blank) or monotony.gap


def _blankness(outputs: list[str]) -> str:
    return f"the original's {outputs[0]} is empty or NaN, or infinite, on every input" if outputs else ""
