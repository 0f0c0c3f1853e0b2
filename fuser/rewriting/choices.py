"""Choices that passes offer, and the record of how each was decided."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import onnx_ir as ir

from fuser.reporting.report import Decision

KEEP = "keep"
"""The option that every choice has: leave the graph as it is."""

T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    """Exact rewrites of one place, whose worth depends on the machine."""

    key: str
    options: tuple[str, ...]
    default: str
    model: ir.Model
    nodes: tuple[ir.Node, ...]
    """The root of the match, and the other nodes that would change."""


def rule_of(key: str) -> str:
    """A choice's key is the rule's name, "@", and the name of the value that it rewrites."""
    return key.partition("@")[0]


def overruled(decisions: Mapping[str, Decision], keys: Iterable[str]) -> dict[str, Decision]:
    """The decisions, with these back at their default."""
    return {**decisions, **{key: replace(decisions[key], chosen=decisions[key].default) for key in keys}}


class Decisions:
    """Answers each choice once: from the plan, else by asking the judge, else with its default."""

    def __init__(
        self, plan: Mapping[str, Decision] | None = None, judge: Callable[[Choice], Decision] | None = None
    ) -> None:
        self._plan, self._judge = plan or {}, judge
        self.made: dict[str, Decision] = {}

    def decide(self, choice: Choice) -> str:
        made = self.made.get(choice.key) or self._plan.get(choice.key)
        if made is None or made.chosen not in choice.options:
            made = self._judge(choice) if self._judge else Decision(choice.default, choice.default)
        self.made[choice.key] = made
        return str(made.chosen)

    def replayed(self) -> "Decisions":
        """For another build, which answers as this one did and asks no judge."""
        return Decisions({**self._plan, **self.made})

    def recall(self, key: str, search: Callable[[], T]) -> T:
        """The plan's answer to a costly search, or else the search's. It must be plain JSON data."""
        self.made[key] = self._plan.get(key) or Decision(search(), None)
        answer: Any = self.made[key].chosen
        return answer  # type: ignore[no-any-return]
