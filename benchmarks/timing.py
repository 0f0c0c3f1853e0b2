"""A paired timer. It shares no code with fuser's own, so a fault there can't flatter the results."""

import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median, quantiles

from models.feeds import Feed

type Rounds = dict[str, list[float]]

RUNS = 3
MIN_ROUNDS = 7
NOISY_SPREAD = 0.2
TURN_SECONDS = 0.03
# OpenVINO's threads spin for a moment after a run, and have no setting that stops them.
SETTLE_SECONDS = 0.005


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def describe_machine() -> str:
    return f"{cpu_name()}, onnxruntime {version('onnxruntime')}"


def time_turn(run: Callable[[], object]) -> float:
    """The median seconds of the runs that fit in a turn."""
    time.sleep(SETTLE_SECONDS)
    durations: list[float] = []
    deadline = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < deadline or not durations:
        run()
        durations.append(time.perf_counter() - start)
    return median(durations)


def time_rounds(candidates: Mapping[str, Callable[[], object]], seconds: float) -> Rounds:
    """Each candidate's seconds per run in every round, timing each for about `seconds` in all."""
    for run in candidates.values():
        run()
    names = list(candidates)
    rounds: Rounds = {name: [] for name in names}
    deadline = time.perf_counter() + seconds * len(names)
    while len(rounds[names[0]]) < MIN_ROUNDS or time.perf_counter() < deadline:
        for name in names:
            rounds[name].append(time_turn(candidates[name]))
        # Rotating keeps a drift in the machine's speed from favouring one place in the order.
        names.append(names.pop(0))
    return rounds


def time_runs(
    load: Callable[[Feed], Mapping[str, Callable[[Feed], object]]], feeds: Sequence[Feed], seconds: float
) -> list[Rounds]:
    """One run of rounds on each input, with the candidates that `load` gives. The runs share the `seconds`.

    New sessions for each run are steadier, since where one's buffers land can move it by a tenth.
    """
    return [
        time_rounds({name: partial(run, feed) for name, run in load(feed).items()}, seconds / len(feeds))
        for feed in feeds
    ]


def paired_speedup(baseline: list[float], candidate: list[float]) -> float:
    """The median of the ratios within rounds, from which the machine's slow spells cancel."""
    return median(before / after for before, after in zip(baseline, candidate, strict=True))


def median_speedup(runs: Sequence[Rounds], baseline: str, candidate: str) -> float:
    return median(paired_speedup(run[baseline], run[candidate]) for run in runs)


def is_noisy(rounds: list[float]) -> bool:
    """Whether one candidate's times spread so far that something else was probably running."""
    low, middle, high = quantiles(rounds)
    return high - low > NOISY_SPREAD * middle
