"""Choices that passes offer, and the record of how each was decided."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, get_args, get_origin, get_type_hints, is_typeddict

import onnx_ir as ir

from fuser.errors import InputError

KEEP = "keep"
"""The option that every choice has: leave the graph as it is."""

T = TypeVar("T")


@dataclass
class Decision:
    chosen: Any
    default: Any
    milliseconds: dict[str, float] = field(default_factory=dict)
    """The time of the region around the choice, for each option that was timed."""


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

    def recall(self, key: str, kind: type[T], search: Callable[[], T]) -> T:
        """The plan's answer to a costly search, or else the search's. `kind` describes it as JSON data."""
        if key in self._plan and not _has_type(self._plan[key].chosen, kind):
            raise InputError(f"--plan: its decision {key!r} is damaged")
        self.made[key] = self._plan.get(key) or Decision(search(), None)
        answer: T = self.made[key].chosen
        return answer


def _has_type(data: Any, kind: Any) -> bool:
    if is_typeddict(kind):
        fields = get_type_hints(kind).items()
        absent = kind.__required_keys__ - data.keys() if isinstance(data, dict) else True
        return not absent and all(_has_type(data[name], each) for name, each in fields if name in data)
    if origin := get_origin(kind):
        items = data.values() if isinstance(data, dict) else data
        return isinstance(data, origin) and all(_has_type(item, get_args(kind)[-1]) for item in items)
    return isinstance(data, int | float | None if kind is float else kind)
