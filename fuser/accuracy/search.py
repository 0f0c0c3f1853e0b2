"""The search that moves the most harmful nodes back to fp32 until the budget holds."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from fuser.accuracy.budget import Budget, Score

Build = Callable[[Collection[str]], ir.Model]
"""Makes a model in which only these candidates have the low precision."""
Retreat = Callable[[Mapping[str, float]], Sequence[Collection[str]]]
"""From each candidate's noise, ever smaller sets of candidates to try."""

_NEGLIGIBLE = 0.03
"""Of the noise that the budget has room for. A group with less is not looked into."""


@dataclass
class Outcome:
    lowered: list[str]
    """The candidates that may have the low precision. The others stay in fp32."""
    errors: dict[str, float] = field(default_factory=dict)
    """The error of each candidate that was tried alone."""


def search(
    candidates: Sequence[str],
    build: Build,
    budget: Budget,
    progress: Callable[[str], None],
    *,
    probes: int = 4,
    retreat: Retreat | None = None,
) -> Outcome:
    """Find as many candidates as the budget admits. Give them in the graph's order.

    Harm is traced on `probes` samples. By default the noisiest candidates go back first, one at a time.
    """

    def judge(lowered: Collection[str]) -> tuple[bool, Score]:
        progress(f"checking the accuracy with {len(lowered)} of {len(candidates)} in low precision")
        model = build(lowered)
        score = budget.judge(model)
        fits = budget.holds(score) and (
            budget.held_out == budget.all_samples
            or budget.judge(model, budget.calibration).error <= budget.tolerance
        )
        return fits, score

    def probe(group: Sequence[str]) -> Score:
        progress(f"measuring the harm of {group[0]}" + f" and {len(group) - 1} more" * (len(group) > 1))
        return budget.judge(build(group), budget.held_out[:: math.ceil(len(budget.held_out) / probes)])

    if not candidates:
        return Outcome([])
    fits, whole = judge(candidates)
    if fits:
        return Outcome(list(candidates))
    room = whole.noise * min(budget.tolerance / whole.risk, 1) ** 2 if 0 < whole.risk < math.inf else 0
    noise, errors = _trace(candidates, probe, _NEGLIGIBLE * (room or budget.tolerance**2))
    steps = [*(retreat or _noisiest_first)(noise), ()]
    failing, fitting = -1, len(steps) - 1
    while fitting - failing > 1:
        middle = (failing + fitting) // 2
        if not steps[middle] or judge(steps[middle])[0]:
            fitting = middle
        else:
            failing = middle
    return Outcome([each for each in candidates if each in steps[fitting]], errors)


def _trace(
    candidates: Sequence[str], probe: Callable[[Sequence[str]], Score], negligible: float
) -> tuple[dict[str, float], dict[str, float]]:
    """Each candidate's noise, and the error of those tried alone, by splitting the groups that matter."""
    noise: dict[str, float] = {}
    errors = {}
    pending = [candidates]
    while pending:
        group = pending.pop()
        size = math.ceil(len(group) / 4)
        for part in (group[start : start + size] for start in range(0, len(group), size)):
            score = probe(part)
            noise |= dict.fromkeys(part, score.noise / len(part))
            if len(part) == 1:
                errors[part[0]] = score.error
            elif score.noise > negligible:
                pending.append(part)
    return noise, errors


def _noisiest_first(noise: Mapping[str, float]) -> Sequence[Collection[str]]:
    quietest = sorted(noise, key=noise.__getitem__)
    return [quietest[:count] for count in reversed(range(1, len(quietest)))]
