"""Paired timing that stays right on a noisy machine."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median

import onnx_ir as ir

from fuser.runtime.providers import Runtime
from fuser.runtime.session import Feeds, Session, typed_for

type Pairs = list[list[float]]

_FEWEST_PAIRS, _MOST_PAIRS = 8, 200
_SHORTEST_TIMEOUT, _SLOWEST = 10.0, 100
_CONFIDENCE_Z = 2.4  # about 98%
_BAD_LOSS = 0.96
NOISE = 0.01
"""A change smaller than this is no change, however often it repeats."""


@dataclass
class Latency:
    """The run times of the original and the result."""

    before_ms: float
    after_ms: float
    speedup: float
    """The median of paired ratios, which is steadier than the ratio of the two medians."""


@dataclass(frozen=True)
class Speedup:
    """How much faster a candidate is than a baseline, with a confidence interval, over all inputs."""

    latency: Latency
    """On the first input."""
    speedup: float
    low: float
    high: float
    worst: float
    """The upper end of the interval, on the input that gains least."""
    further: Sequence[Latency] = ()
    """On the other inputs, as far as they were timed."""

    @property
    def faster(self) -> bool:
        return self.low > 1 and self.speedup > 1 + NOISE and self.worst > _BAD_LOSS

    @property
    def slower(self) -> bool:
        return (self.high < 1 and self.speedup < 1 - NOISE) or self.worst <= _BAD_LOSS


def compare(
    runtime: Runtime,
    baseline: ir.Model,
    candidate: ir.Model,
    inputs: Sequence[Feeds],
    seconds: float,
    resolution: float | None = None,
) -> Speedup:
    """Time two models in turns for up to `seconds`, until it is clear whether the candidate is faster.

    With a `resolution`, go on until the speedup itself is known to within that fraction. Both are loaded
    anew, so that no more than two models are ever in memory.
    """
    sessions, found = [runtime.load(model, timed=True) for model in (baseline, candidate)], []
    for feeds in inputs:
        runs = list(zip(sessions, (typed_for(baseline, feeds), typed_for(candidate, feeds)), strict=True))
        start = time.perf_counter()
        sessions[0].run(runs[0][1])
        sessions[1].run(runs[1][1], timeout_after(time.perf_counter() - start))
        (warm,) = Session.time_in_turns(runs, 1)  # the first run allocates, and the second plans the memory
        batch = _FEWEST_PAIRS if sum(warm) * _FEWEST_PAIRS < 1000 * seconds else _FEWEST_PAIRS // 2
        found.append(measure(partial(Session.time_in_turns, runs, batch), seconds / len(inputs), resolution))
        if resolution is None and found[-1].high <= _BAD_LOSS:
            break
    speedup, low, high = (
        geometric_mean(getattr(each, name) for each in found) for name in ("speedup", "low", "high")
    )
    first, *further = (each.latency for each in found)
    return Speedup(first, speedup, low, high, min(each.high for each in found), further)


def measure(time_pairs: Callable[[], Pairs], seconds: float, resolution: float | None = None) -> Speedup:
    """As `compare`, given a function that times a few pairs."""
    has_time = allowance(seconds)
    pairs: Pairs = []
    while True:
        pairs += time_pairs()
        found = _summarize(pairs)
        if resolution is None:
            clear = found.low > 1 + NOISE or found.high < 1 + NOISE or len(pairs) >= _MOST_PAIRS
        else:
            clear = found.high / found.low < 1 + resolution
        if (clear and len(pairs) > _FEWEST_PAIRS) or not has_time():
            return found


def timeout_after(seconds: float) -> float:
    """The timeout for a run, if the original took this long."""
    return _SHORTEST_TIMEOUT + _SLOWEST * seconds


def allowance(seconds: float) -> Callable[[], bool]:
    """A function that tells whether any of the seconds, counted from now, are left."""
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() < deadline


def _summarize(pairs: Pairs) -> Speedup:
    """The median ratio and the sign test's interval for it, which outliers cannot move."""
    ratios = sorted(before / after for before, after in pairs)
    outside = max(0, int((len(ratios) - _CONFIDENCE_Z * math.sqrt(len(ratios))) / 2))
    before, after = zip(*pairs, strict=True)
    latency, high = Latency(median(before), median(after), median(ratios)), ratios[-1 - outside]
    return Speedup(latency, latency.speedup, ratios[outside], high, high)
