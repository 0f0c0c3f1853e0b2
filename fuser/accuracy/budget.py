"""How much accuracy a lossy pass may spend, and how much a candidate has spent."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.accuracy.answers import Answers, as_array
from fuser.accuracy.measures import Measure, Outputs, Terms, finite_part
from fuser.accuracy.metrics import Reading, readings
from fuser.accuracy.precisions import TOLERANCES
from fuser.errors import RunError
from fuser.files import digest_of
from fuser.graph.queries import name_of
from fuser.graph.roles import caches, vocabulary_logits
from fuser.graph.seeding import seeded
from fuser.options import Options
from fuser.runtime import Runtime, Session, typed_for
from fuser.samples import Samples
from fuser.text import counted

_FEWEST_TO_SPLIT, _ENOUGH_SAMPLES, _MOST_SEARCH_SAMPLES = 4, 16, 64
_TELLING_BYTES = 2**25
"""The most bytes of outputs that are held at once while guessing what kind each output is."""
_STANDARD_ERRORS = 1.0


@dataclass(frozen=True)
class Score:
    """How a candidate did on some samples."""

    error: float
    """On these samples, by the metric."""
    risk: float
    """The error to expect on other inputs: the measured one plus a margin for sampling error."""
    noise: float
    """The share of the budget that is spent, on a scale on which independent causes add up."""
    worst: str = ""
    """The output with the largest error, or why the candidate did not run."""
    outputs: Mapping[str, float] = field(default_factory=dict)
    """The error of each output."""


class Budget:
    """Judges candidates by the original's answers. Raises RunError where the original does not run."""

    def __init__(
        self, original: ir.Model, options: Options, runtime: Runtime, samples: Samples, precision: str
    ) -> None:
        self._original, self._runtime, self._samples = original, runtime, samples
        self._function = options.metric if callable(options.metric) else None
        self.metric = self._asked = options.metric if isinstance(options.metric, str) else "function"
        self.outputs = list(map(name_of, original.graph.outputs))
        """Those that are judged."""
        if self.metric in ("auto", "kl") and (logits := vocabulary_logits(original)):
            passed_on = set(map(name_of, caches(original).values()))
            self.outputs = [name for name in self.outputs if name not in passed_on]
            self.metric = "kl" if len(self.outputs) == len(logits) else self.metric
        default = TOLERANCES[precision].get(self.metric, TOLERANCES[precision]["auto"])
        self.tolerance = default if options.tolerance is None else options.tolerance
        self.load: Callable[[ir.Model], Session] = runtime.load_in_true_half
        self._judged: dict[Hashable, dict[int, list[Terms | None]]] = {}
        """Each measure's terms: by a model's digest and how it was loaded, then by sample."""

    @property
    def all_samples(self) -> Sequence[int]:
        return range(len(self._samples.feeds))

    @property
    def calibration(self) -> Sequence[int]:
        """The indices of the samples that a pass may fit to: half of them, or all if there are very few."""
        return self._samples.halves[0] if len(self.all_samples) >= _FEWEST_TO_SPLIT else self.all_samples

    @cached_property
    def held_out(self) -> Sequence[int]:
        """The samples that the search judges by."""
        if len(self.all_samples) < _FEWEST_TO_SPLIT:
            return self.all_samples
        rest = self._samples.halves[1]
        return rest[:: math.ceil(len(rest) / _MOST_SEARCH_SAMPLES)]

    @property
    def notes(self) -> Iterator[str]:
        """Sentences for the summary: what the outputs were taken for, and whether the evidence is thin."""
        if self._asked == "auto":
            kinds = [f"{', '.join(found[0].outputs)} for {kind}" for kind, found in self._readings]
            shown = kinds[:4] + [f"and {len(kinds) - 4} more"] * (len(kinds) > 4)
            yield f"The metric took {'; '.join(shown)}."
        if not self._samples.real:
            yield "The evidence is thin: accuracy was judged on random inputs. Give --samples."
        elif (count := len(self.all_samples)) < _ENOUGH_SAMPLES:
            yield f"The evidence is thin: accuracy was judged on {counted(count, 'sample')}."

    def holds(self, score: Score) -> bool:
        return score.risk <= self.tolerance

    def judge(
        self,
        candidate: ir.Model,
        samples: Sequence[int] | None = None,
        load: Callable[[ir.Model], Session] | None = None,
    ) -> Score:
        """Score a model on some samples, by default the held-out ones. One that fails to run scores inf.

        No sample is run twice on models with the same bytes.
        """
        checks = [(each, kind == "detections") for kind, found in self._readings for each in found]
        samples, load = self.held_out if samples is None else samples, load or self.load
        candidate, session = seeded(candidate), None
        terms = self._judged.setdefault((digest_of(candidate), load), {})
        for index in (index for index in samples if index not in terms):
            want = self.answers[index]
            try:
                if session is None or self.answers.is_random:
                    session = load(candidate)
                got = session.run(typed_for(candidate, self._samples.feeds[index]), outputs=self.outputs)
            except RunError as error:
                return Score(math.inf, math.inf, math.inf, str(error))
            terms[index] = [
                (float(self._function(want, got)), 1) if self._function else _terms(*check, want, got)
                for check in checks
            ]
        scores = [
            self._pooled(measure, [terms[index][at] for index in samples])
            for at, (measure, _) in enumerate(checks)
        ]
        outputs = {each.worst: max(s.error for s in scores if s.worst == each.worst) for each in scores}
        worst = max(outputs, key=outputs.__getitem__)
        return Score(
            outputs[worst], max(s.risk for s in scores), sum(s.noise for s in scores), worst, outputs
        )

    def _pooled(self, measure: Measure, found: list[Terms | None]) -> Score:
        name = ", ".join(measure.outputs)
        terms = np.array([each for each in found if each], np.float64)
        if None in found or not np.isfinite(terms).all():
            return Score(math.inf, math.inf, math.inf, name)
        error = risk = typical = float(measure.error(*terms.sum(0))) if len(terms) else 0.0
        if measure.worst_case:
            error = risk = max((float(measure.error(*each)) for each in terms), default=0.0)
        elif len(terms) > 1 and math.isfinite(error):  # the jackknife
            others = np.array([measure.error(*np.maximum(terms.sum(0) - each, 0)) for each in terms])
            risk += _STANDARD_ERRORS * float(np.std(others[np.isfinite(others)]) * math.sqrt(len(terms) - 1))
        noise = (typical / max(self.tolerance, 1e-12)) ** (2 / measure.order)
        return Score(0, 0, noise, name) if measure.advisory else Score(error, risk, noise, name)

    @cached_property
    def answers(self) -> Answers:
        """The original's `outputs`, by sample."""
        return Answers(self._original, self._runtime, self._samples.feeds, self.outputs)

    @cached_property
    def _readings(self) -> list[Reading]:
        if self._function:
            return [("", [Measure(("the metric",), lambda want, got: ())])]

        def stream() -> Iterator[Outputs]:
            for index in self.all_samples[: 2 * _MOST_SEARCH_SAMPLES]:
                yield {name: as_array(each) for name, each in self.answers[index].items()}

        few, size = [], 0
        for answers in stream():
            few.append(answers)
            if (size := size + sum(each.nbytes for each in answers.values())) > _TELLING_BYTES:
                break
        return readings(self._asked, self._original, few, stream)


def _terms(
    measure: Measure, any_shape: bool, want: Mapping[str, Any], got: Mapping[str, Any]
) -> Terms | None:
    """A measure's terms for one sample: None if shapes or non-finite values differ, and () if it is empty."""
    wanted, found = ({name: as_array(side[name]) for name in measure.outputs} for side in (want, got))
    for a, b in zip(wanted.values(), found.values(), strict=True):
        if a.shape != b.shape:
            if not any_shape or not np.isfinite(b).all():
                return None
        elif a.dtype.kind == "f":
            odd = ~(np.isfinite(a) & np.isfinite(b))
            if not np.array_equal(a[odd], b[odd], equal_nan=True):
                return None
    if not any_shape and not any(each.size for each in wanted.values()):
        return ()
    return measure.terms(
        *({name: finite_part(each) for name, each in side.items()} for side in (wanted, found))
    )
