"""Assertions for a model regression suite. They need no plugin, and work with any test runner."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from fuser.analysis.inspection import inspect
from fuser.files.sources import Source, label
from fuser.options import listed
from fuser.reporting.summary import comparison_facts
from fuser.text import printable
from fuser.verify.comparison import Comparison, compare


def assert_same_answers(reference: Source, model: Source, **options: Any) -> Comparison:
    """Fail unless `fuser.compare` finds the same answers. Nothing is timed without `min_speedup`."""
    __tracebackhide__ = True
    found = compare(reference, model, **{"timed": options.get("min_speedup") is not None, **options})
    if not found.passed:
        facts = (f"{fact.label}: {fact.text}" for fact in comparison_facts(found))
        if found.same:
            verdict = "is too slow beside" if found.latency else "could not be timed against"
        else:
            verdict = "could not be compared with" if found.doubt else "does not answer like"
        raise _failure(f"{label(model)} {verdict} {label(reference)}", facts)
    return found


def assert_operators(
    model: Source,
    *,
    present: Iterable[str] = (),
    absent: Iterable[str] = (),
    at_most: Mapping[str, int] | None = None,
) -> None:
    """Fail unless the model, with its subgraphs, has some of each `present` operator and few of the others.

    An operator outside the standard goes by its domain too, as in `com.microsoft.FusedConv`.
    """
    __tracebackhide__ = True
    counts = Counter(inspect(model).operators)
    limits = {**dict.fromkeys(listed(absent), 0), **(at_most or {})}
    faults = [f"{name}: expected some, found none" for name in listed(present) if not counts[name]]
    for name, limit in limits.items():
        if counts[name] > limit:
            faults.append(f"{name}: expected {f'at most {limit}' if limit else 'none'}, found {counts[name]}")
    if faults:
        found = ", ".join(f"{count} {name}" for name, count in counts.items())
        raise _failure(f"{label(model)} has other operators than expected", [*faults, f"It has {found}"])


def _failure(headline: str, lines: Iterable[str]) -> AssertionError:
    return AssertionError("\n  ".join(map(printable, [headline, *lines])))
