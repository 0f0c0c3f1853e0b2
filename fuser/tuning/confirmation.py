"""Confirms the tuner's wins on the whole model, since caches and layouts differ in a small region."""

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
    """Revert each rule's wins in turn, the smallest gain first, wherever the model is no slower without.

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
