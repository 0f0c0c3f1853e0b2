"""Tries each rule's choices together on the whole model, where caches and layouts differ from a region's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from fuser.rewriting.choices import KEEP, Decision, overruled, rule_of
from fuser.runtime.timing import Speedup

_NEAR_TIE = 1.05


def confirmed[Built](
    decisions: Mapping[str, Decision],
    tuned: Built,
    build: Callable[[Mapping[str, Decision]], Built],
    compare: Callable[[Built, Built], Speedup],
    has_time: Callable[[], bool],
) -> Built:
    """Revert each rule's wins wherever the model is no slower without, the smallest gain first.

    Then take each rule's near ties all at once, since they may pay only together. `tuned` is the build of
    all the `decisions`.
    """
    wins, ties = defaultdict[str, list[str]](list), defaultdict[str, dict[str, Decision]](dict)
    for key, decision in decisions.items():
        if decision.chosen != decision.default:
            wins[rule_of(key)].append(key)
        elif rival := _near_tie(decision):
            ties[rule_of(key)][key] = replace(decision, chosen=rival)
    for keys in sorted(wins.values(), key=lambda keys: sum(_gain(decisions[key]) for key in keys)):
        if has_time():
            plainer = build(fewer := overruled(decisions, keys))
            if are_needless([decisions[key] for key in keys], tuned, plainer, compare):
                decisions, tuned = fewer, plainer
    for group in sorted(ties.values(), key=len, reverse=True):
        if len(group) > 1 and has_time():
            bolder = build({**decisions, **group})
            if all(compare(tuned, bolder).faster for _ in range(2)):
                decisions, tuned = {**decisions, **group}, bolder
    return tuned


def are_needless[Built](
    wins: Iterable[Decision], tuned: Built, plainer: Built, compare: Callable[[Built, Built], Speedup]
) -> bool:
    """Whether two timings in a row prefer the build without the wins.

    The build that rewrites more must gain on the whole, and lose badly at no size.
    """
    only_keep = all(each.chosen == KEEP for each in wins)

    def prefers_plainer() -> bool:
        if only_keep:
            found = compare(tuned, plainer)
            return found.speedup >= 1 and not found.slower
        found = compare(plainer, tuned)
        return found.speedup <= 1 or found.slower

    return prefers_plainer() and prefers_plainer()


def _gain(decision: Decision) -> float:
    return decision.milliseconds[decision.default] - decision.milliseconds[decision.chosen]


def _near_tie(decision: Decision) -> str | None:
    """The best option but the default, if it lost by little or nothing."""
    times = decision.milliseconds
    rival = min(times.keys() - {decision.default}, key=lambda option: (times[option], option), default=None)
    return rival if rival and times[rival] <= _NEAR_TIE * times[decision.default] else None
