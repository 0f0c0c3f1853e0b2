"""How much accuracy a lossy pass may spend, and how much a candidate has spent."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from fuser.accuracy.measures import Measure, Share
from fuser.accuracy.metrics import as_array, measures_for
from fuser.errors import RunError
from fuser.graph.operators import HALF, is_quantized, is_random
from fuser.graph.queries import Array, name_of, stored_tensors, walk
from fuser.graph.seeding import seeded
from fuser.options import Options
from fuser.runtime import Feeds, Runtime, Session, typed_for
from fuser.runtime.emulation import half_types
from fuser.samples import Samples

TOLERANCES = {
    "fp32": {"auto": 0.002, "max": 0.001, "cosine": 0.001, "top1": 0.005, "iou": 0.005},
    "fp16": {"auto": 0.002, "max": 0.01, "cosine": 0.001, "top1": 0.005, "iou": 0.005},
    "bf16": {"auto": 0.005, "max": 0.05, "cosine": 0.005, "top1": 0.005, "iou": 0.005},
    "int8": {"auto": 0.01, "max": 0.05, "cosine": 0.01, "top1": 0.01, "iou": 0.02},
}
_FEWEST_TO_SPLIT = 4
_ENOUGH_SAMPLES = 16
_MOST_SEARCH_SAMPLES = 128
"""The search keeps the answers to these in memory. Further samples only stream through the final check."""
_STANDARD_ERRORS = 1.5


class Runner(Protocol):
    def run(self, feeds: Feeds) -> dict[str, Any]: ...


Loader = Callable[[ir.Model], Runner]
"""Loads a candidate. It and its runner raise RunError when they fail."""


@dataclass(frozen=True)
class Score:
    error: float
    """On these samples, by the metric."""
    risk: float
    """What to reckon with on other inputs: the error, with a margin for chance."""
    noise: float
    """The error on a scale on which independent causes add up."""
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
        self.metric = options.metric if isinstance(options.metric, str) else "function"
        default = TOLERANCES[precision].get(self.metric, TOLERANCES[precision]["auto"])
        self.tolerance = default if options.tolerance is None else options.tolerance
        self.load: Loader = runtime.load_in_true_half
        self._answers: dict[int, dict[str, Any]] = {}
        self._reference: Session | None = None
        # Two sessions draw the same numbers only if they have run equally often, so each runs once.
        self._is_random = any(map(is_random, walk(original.graph)))

    @property
    def all_samples(self) -> Sequence[int]:
        return range(len(self._samples.feeds))

    @property
    def calibration(self) -> Sequence[int]:
        """The samples that a pass may fit to. They are all there are, if there are very few."""
        return self.all_samples[::2] if len(self.all_samples) >= _FEWEST_TO_SPLIT else self.all_samples

    @cached_property
    def held_out(self) -> Sequence[int]:
        """The samples that the search judges by."""
        if len(self.all_samples) < _FEWEST_TO_SPLIT:
            return self.all_samples
        rest = self.all_samples[1::2]
        return rest[:: math.ceil(2 * len(rest) / _MOST_SEARCH_SAMPLES)]

    def feeds(self, samples: Iterable[int]) -> Iterable[Feeds]:
        return (self._samples.feeds[index] for index in samples)

    @property
    def caveat(self) -> str:
        """A sentence for the summary, if the evidence is thin."""
        if not self._samples.real:
            return "The evidence is thin: accuracy was judged on random inputs. Give --samples."
        if (count := len(self.all_samples)) < _ENOUGH_SAMPLES:
            return f"The evidence is thin: accuracy was judged on {count} sample{'s' * (count > 1)}."
        return ""

    def holds(self, score: Score) -> bool:
        return score.risk <= self.tolerance

    def judge(
        self, candidate: ir.Model, samples: Sequence[int] | None = None, load: Loader | None = None
    ) -> Score:
        """Score a model on some samples, by default the held-out ones. One that fails to run scores inf."""
        checks = self._checks
        shares: list[list[Share]] = [[] for _ in checks]
        runner = None
        for index in self.held_out if samples is None else samples:
            want = self._answer(index)
            try:
                if runner is None or self._is_random:
                    runner = (load or self.load)(seeded(candidate))
                got = runner.run(typed_for(candidate, self._samples.feeds[index]))
            except RunError as error:
                return Score(math.inf, math.inf, math.inf, str(error))
            for found, (name, measure) in zip(shares, checks, strict=True):
                found.append(self._share(name, measure, want, got))
        scores = [_pooled(*check, found) for check, found in zip(checks, shares, strict=True)]
        outputs = {name: max(s.error for s in scores if s.worst == name) for name, _ in checks}
        worst = max(outputs, key=outputs.__getitem__)
        return Score(
            outputs[worst], max(s.risk for s in scores), sum(s.noise for s in scores), worst, outputs
        )

    def _share(self, name: str, measure: Measure, want: dict[str, Any], got: dict[str, Any]) -> Share:
        if self._function:
            return Share(float(self._function(want, got)))
        wanted, found = as_array(want[name]), as_array(got[name])
        if wanted.shape != found.shape:
            return Share(math.inf)
        if not wanted.size:
            return Share(0, 0)
        if wanted.dtype.kind == "f" and not (finite := np.isfinite(wanted) & np.isfinite(found)).all():
            if not np.array_equal(wanted[~finite], found[~finite], equal_nan=True):
                return Share(math.inf)
            wanted, found = np.where(finite, wanted, 0), np.where(finite, found, 0)
        return measure.compare(wanted, found)

    @cached_property
    def _checks(self) -> list[tuple[str, Measure]]:
        if self._function:
            return [("the metric", Measure(lambda want, got: Share(0)))]
        answers = [self._answer(index) for index in self._remembered]
        self._reference = None  # it takes as much memory as the weights
        return [
            (name_of(output), measure)
            for output in self._original.graph.outputs
            for measure in measures_for(self.metric, output, [as_array(a[name_of(output)]) for a in answers])
        ]

    @cached_property
    def _remembered(self) -> list[int]:
        return sorted({*self.held_out, *self.calibration[: _MOST_SEARCH_SAMPLES // 2]})

    def _answer(self, index: int) -> dict[str, Any]:
        if index in self._answers:
            return self._answers[index]
        if self._reference is None or self._is_random:
            self._reference = self._runtime.load(seeded(self._original), optimized=False)
        answer = self._reference.run(self._samples.feeds[index])
        if index in self._remembered:
            self._answers[index] = answer
        return answer


def _pooled(name: str, measure: Measure, shares: list[Share]) -> Score:
    wrong, total = np.array(shares, np.float64).T
    if not np.isfinite(wrong).all():
        return Score(math.inf, math.inf, math.inf, name)
    pooled = wrong.sum() / (total.sum() or 1)
    if measure.worst_case:
        share = cautious = (wrong / np.where(total > 0, total, 1)).max()
    else:
        share, cautious = pooled, pooled + _STANDARD_ERRORS * _standard_error(wrong, total, pooled)
    error, risk, typical = (float(measure.weight * x**measure.exponent) for x in (share, cautious, pooled))
    noise = typical if measure.quadratic else typical**2
    return Score(0.0 if measure.advisory else error, risk * measure.caution, noise, name)


def _standard_error(wrong: Array, total: Array, pooled: float) -> float:
    """Of a ratio of two sums over independent samples."""
    count = len(wrong)
    spread = np.square(wrong - pooled * total).sum() * count / max(count - 1, 1)
    return float(math.sqrt(spread) / (total.sum() or 1))


def precisions_of(model: ir.Model) -> set[str]:
    """The precisions below fp32 that the model computes in or stores its weights in."""
    types = half_types(model) | {tensor.dtype for tensor in stored_tensors(model.graph)}
    found = {name for name, dtype in zip(("fp16", "bf16"), HALF, strict=True) if dtype in types}
    return found | {"int8" for node in walk(model.graph) if is_quantized(node)}


def added_precision(original: ir.Model, candidate: ir.Model) -> str:
    """The coarsest precision that the candidate has and the original lacks, or fp32."""
    return max(precisions_of(candidate) - precisions_of(original), key=list(TOLERANCES).index, default="fp32")
