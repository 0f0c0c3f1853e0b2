"""Tries each rule's choices together on the whole model, where caches and layouts differ from a region's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from fuser.rewriting.choices import KEEP, Decision, rule_of
from fuser.runtime.timing import Speedup

_NEAR_TIE = 1.05


def confirmed[Built](
    decisions: Mapping[str, Decision],
    tuned: Built,
    build: Callable[[Mapping[str, Decision]], Built],
    compare: Callable[[Built, Built], Speedup],
    has_time: Callable[[], bool],
) -> Built:
    """Revert each rule's wins wherever the model is no slower without, and take its near ties all at once.

    Those may pay only together. The time may not last, so the group whose regions take longest goes first.
    `tuned` is the build of all the `decisions`.
    """
    groups = defaultdict[tuple[str, bool], dict[str, Decision]](dict)
    for key, decision in decisions.items():
        if other := decision.default if decision.is_win else _near_tie(decision):
            groups[rule_of(key), decision.is_win][key] = replace(decision, chosen=other)
    for (_, are_wins), group in sorted(groups.items(), key=lambda item: -_milliseconds(item[1].values())):
        if (are_wins or len(group) > 1) and has_time():
            rival = build(changed := {**decisions, **group})
            if are_wins:
                is_better = are_needless([decisions[key] for key in group], tuned, rival, compare)
            else:
                is_better = all(compare(tuned, rival).faster for _ in range(2))
            if is_better:
                decisions, tuned = changed, rival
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


def _milliseconds(decisions: Iterable[Decision]) -> float:
    return sum(each.milliseconds[each.default] for each in decisions)


def _near_tie(decision: Decision) -> str | None:
    """The best option but the default, if it lost by little or nothing."""
    times = decision.milliseconds
    rival = min(times.keys() - {decision.default}, key=lambda option: (times[option], option), default=None)
    return rival if rival and times[rival] <= _NEAR_TIE * times[decision.default] else None
