"""Choices that passes offer, and the record of how each was decided."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.names import stem_of
from fuser.graph.operators import attribute_key
from fuser.graph.queries import dims, is_constant, name_of

KEEP = "keep"
"""The option that every choice has: leave the graph as it is."""


@dataclass
class Decision:
    """The option taken for one choice; or the answer of a search, which has no default."""

    chosen: Any
    default: Any
    milliseconds: dict[str, float] = field(default_factory=dict)
    """The time of the region around the choice, for each option that was timed."""

    @property
    def is_win(self) -> bool:
        """Whether another option has replaced the default."""
        return bool(self.chosen != self.default)

    @property
    def speedup(self) -> float:
        """Of the region, with the chosen option over the default."""
        return float(self.milliseconds[self.default] / self.milliseconds[self.chosen])

    @property
    def stake(self) -> float:
        """The milliseconds between its best and its worst option."""
        return max(self.milliseconds.values(), default=0) - min(self.milliseconds.values(), default=0)


@dataclass(frozen=True)
class Choice:
    """Exact rewrites of one place, whose worth depends on the machine."""

    rule: str
    options: tuple[str, ...]
    default: str
    model: ir.Model
    nodes: tuple[ir.Node, ...]
    """The node that names the place, and the others that would change."""

    @cached_property
    def key(self) -> str:
        """`rule@tensor`, for a tensor of the original.

        The number in a new tensor's name depends on earlier choices. So its key has the original tensor that
        it helps to compute, and a digest of its node.
        """
        node = self.nodes[0]
        if (stem := stem_of(name := name_of(node.outputs[0]))) == name:
            return f"{self.rule}@{name}"
        weights = [dims(value) for value in node.inputs if value is not None and is_constant(value)]
        digest = zlib.crc32(repr((node.op_type, attribute_key(node), weights)).encode())
        return f"{self.rule}@{stem}#{digest:08x}"

    @property
    def first_format_key(self) -> str:
        """The key in a report of format 1."""
        return f"{self.rule}@{name_of(self.nodes[0].outputs[0])}"


def rule_of(key: str) -> str:
    """The rule that a choice's key names."""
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
        made = (
            self.made.get(choice.key) or self._plan.get(choice.key) or self._plan.get(choice.first_format_key)
        )
        if made is None or made.chosen not in choice.options:
            made = self._judge(choice) if self._judge else Decision(choice.default, choice.default)
        self.made[choice.key] = made
        return str(made.chosen)

    def replayed(self) -> Decisions:
        """For another build, which answers as this one did and asks no judge."""
        return Decisions({**self._plan, **self.made})

    def timed_only(self) -> Decisions:
        """As `replayed`, but without the choices left at their default, which may differ by precision."""
        timed = {key: each for key, each in self.made.items() if each.is_win}
        return Decisions({**self._plan, **timed})

    def flipped(self, rule: str) -> Decisions:
        """As `replayed`, but this rule keeps what it mostly rewrote, or rewrites what it mostly kept."""
        own = [each.chosen == KEEP for key, each in self.made.items() if rule_of(key) == rule]
        position = int(2 * sum(own) > len(own))

        def judge(choice: Choice) -> Decision:
            return Decision(
                choice.options[position] if choice.rule == rule else choice.default, choice.default
            )

        return Decisions(
            {key: each for key, each in {**self._plan, **self.made}.items() if rule_of(key) != rule}, judge
        )

    def is_planned(self, key: str) -> bool:
        return key in self._plan

    def recall[T](self, key: str, kind: type[T], search: Callable[[], T]) -> T:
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
