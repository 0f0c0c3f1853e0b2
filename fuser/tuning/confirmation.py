"""Checks on the whole model what won in a region, where weights stay in the cache and layouts end early."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TypeVar

from fuser.rewriting.choices import Decision, overruled, rule_of

Built = TypeVar("Built")


def confirmed(
    decisions: Mapping[str, Decision],
    tuned: Built,
    build: Callable[[Mapping[str, Decision]], Built],
    speedup: Callable[[Built, Built], float],
    has_time: Callable[[], bool],
) -> Built:
    """Undo each rule's wins in turn, the least gainful first, and do without those that are not missed.

    `tuned` is the build of all the `decisions`.
    """
    wins: dict[str, list[str]] = defaultdict(list)
    for key, decision in decisions.items():
        if decision.chosen != decision.default:
            wins[rule_of(key)].append(key)
    for keys in sorted(wins.values(), key=lambda keys: sum(_gain(decisions[key]) for key in keys)):
        if not has_time():
            break
        fewer = overruled(decisions, keys)
        plainer = build(fewer)
        if speedup(tuned, plainer) >= 1:
            decisions, tuned = fewer, plainer
    return tuned


def _gain(decision: Decision) -> float:
    return decision.milliseconds[decision.default] - decision.milliseconds[decision.chosen]
