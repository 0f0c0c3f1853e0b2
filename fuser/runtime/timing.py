"""Paired timing that stays right on a noisy machine."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from fuser.runtime import Feeds, Session

_FEWEST_PAIRS, _MOST_PAIRS = 7, 200
_CONFIDENCE_Z = 2.4  # about 98%
NOISE = 0.01
"""A change smaller than this is no change, however often it repeats."""


@dataclass(frozen=True)
class Comparison:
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


def compare(
    baseline: Session, candidate: Session, feeds: Feeds, seconds: float, resolution: float | None = None
) -> Comparison:
    """Time two sessions in turns for up to `seconds`, until it is clear whether the candidate is faster.

    With a `resolution`, go on until the speedup itself is known to within that fraction.
    """
    for session in (baseline, candidate, baseline, candidate):
        session.run(feeds)  # the first run allocates, and the second plans the memory
    has_time = allowance(seconds)
    pairs: list[tuple[float, float]] = []
    while True:
        for _ in range(_FEWEST_PAIRS):
            if len(pairs) % 2:
                pairs.append((_time(baseline, feeds), _time(candidate, feeds)))
            else:
                pairs.append((_time(candidate, feeds), _time(baseline, feeds))[::-1])
        found = _summarize(pairs)
        if resolution is None:
            clear = found.low > 1 + NOISE or found.high < 1 + NOISE or len(pairs) >= _MOST_PAIRS
        else:
            clear = found.high / found.low < 1 + resolution
        if (clear and len(pairs) > _FEWEST_PAIRS) or not has_time():
            return found


def allowance(seconds: float) -> Callable[[], bool]:
    """Tells whether any of the seconds, counted from now, are left."""
    deadline = time.perf_counter() + seconds
    return lambda: time.perf_counter() < deadline


def _time(session: Session, feeds: Feeds) -> float:
    start = time.perf_counter()
    session.run(feeds)
    return (time.perf_counter() - start) * 1000


def _summarize(pairs: list[tuple[float, float]]) -> Comparison:
    """The median ratio and the sign test's interval for it, which outliers cannot move."""
    ratios = sorted(before / after for before, after in pairs)
    outside = max(0, int((len(ratios) - _CONFIDENCE_Z * math.sqrt(len(ratios))) / 2))
    before, after = zip(*pairs, strict=True)
    return Comparison(median(before), median(after), median(ratios), ratios[outside], ratios[-1 - outside])
