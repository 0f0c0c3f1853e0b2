"""Paired timing that stays right on a noisy machine."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import onnx_ir as ir

from fuser.runtime.providers import Runtime
from fuser.runtime.session import Feeds, Session, typed_for

Pairs = list[list[float]]

_FEWEST_PAIRS, _MOST_PAIRS = 8, 200
_SHORTEST_PATIENCE, _SLOWEST = 10.0, 100
_CONFIDENCE_Z = 2.4  # about 98%
NOISE = 0.01
"""A change smaller than this is no change, however often it repeats."""


@dataclass
class Latency:
    before_ms: float
    after_ms: float
    speedup: float
    """The median of paired ratios, which is steadier than the ratio of the two medians."""


@dataclass(frozen=True)
class Speedup:
    """How much faster a candidate is than a baseline, with a confidence interval."""

    baseline_ms: float
    candidate_ms: float
    speedup: float
    low: float
    high: float

    @property
    def faster(self) -> bool:
        return self.low > 1 and self.speedup > 1 + NOISE

    @property
    def slower(self) -> bool:
        return self.high < 1 and self.speedup < 1 - NOISE

    @property
    def latency(self) -> Latency:
        return Latency(self.baseline_ms, self.candidate_ms, self.speedup)


def compare(
    runtime: Runtime,
    baseline: ir.Model,
    candidate: ir.Model,
    feeds: Feeds,
    seconds: float,
    resolution: float | None = None,
) -> Speedup:
    """Time two models in turns for up to `seconds`, until it is clear whether the candidate is faster.

    With a `resolution`, go on until the speedup itself is known to within that fraction. Both are loaded
    anew, so that no more than two models are ever in memory.
    """
    runs = [(runtime.load(model, timed=True), typed_for(model, feeds)) for model in (baseline, candidate)]
    start = time.perf_counter()
    runs[0][0].run(runs[0][1])
    runs[1][0].run(runs[1][1], patience(time.perf_counter() - start))
    Session.time_in_turns(runs, 1)  # the first run allocates, and the second plans the memory
    return measure(lambda rounds: Session.time_in_turns(runs, rounds), seconds, resolution)


def measure(time_pairs: Callable[[int], Pairs], seconds: float, resolution: float | None = None) -> Speedup:
    """As `compare`, given a function that times a number of pairs."""
    has_time = allowance(seconds)
    pairs: Pairs = []
    while True:
        pairs += time_pairs(_FEWEST_PAIRS)
        found = _summarize(pairs)
        if resolution is None:
            clear = found.low > 1 + NOISE or found.high < 1 + NOISE or len(pairs) >= _MOST_PAIRS
        else:
            clear = found.high / found.low < 1 + resolution
        if (clear and len(pairs) > _FEWEST_PAIRS) or not has_time():
            return found


def patience(seconds: float) -> float:
    """How long to wait for a run, if the original took this long. Beyond it the run counts as endless."""
    return _SHORTEST_PATIENCE + _SLOWEST * seconds


def allowance(seconds: float) -> Callable[[], bool]:
    """Tells whether any of the seconds, counted from now, are left."""
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() < deadline


def _summarize(pairs: Pairs) -> Speedup:
    """The median ratio and the sign test's interval for it, which outliers cannot move."""
    ratios = sorted(before / after for before, after in pairs)
    outside = max(0, int((len(ratios) - _CONFIDENCE_Z * math.sqrt(len(ratios))) / 2))
    before, after = zip(*pairs, strict=True)
    return Speedup(median(before), median(after), median(ratios), ratios[outside], ratios[-1 - outside])
