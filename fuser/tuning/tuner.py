"""Times each option of a choice on the region around it, the choices with most at stake first."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph.names import clone
from fuser.graph.queries import dims
from fuser.rewriting.choices import KEEP, Choice, Decision, Decisions
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.runtime import Feeds, timing
from fuser.tuning.probe import Observation, Probe
from fuser.tuning.regions import Region, cut, neighbourhood, work

_SECONDS_PER_OPTION, _SECONDS_PER_CONTEST = 0.8, 1.5
_LEAST_SECONDS, _MOST_SECONDS, _RUNS = 25.0, 75.0, 60
"""All regions together get the time of so many runs of the model, or more if many, within bounds."""


@dataclass
class _Contest:
    """The choices whose regions are alike, and so are timed once."""

    choice: Choice
    region: Region
    observations: Sequence[Observation]
    keys: list[str] = field(default_factory=list)
    stake: float = 0
    is_reached: bool = False
    decision: Decision | None = None


class Tuner:
    """Keeps an option only if it beats the default by more than the noise.

    A first build takes the defaults and lists the contests, which are then timed. In a second build, the
    decisions may have changed a region or opened a choice. Those are timed while the time lasts.
    """

    def __init__(self, passes: Sequence[Pass], context: Context) -> None:
        self._passes, self._context = passes, context
        self._probe = self._new_probe()
        self._contests: dict[Hashable, _Contest] = {}
        self._surveyed: dict[str, _Contest | None] = {}
        self._decided: dict[str, Decision] = {}
        self._has_time = timing.allowance(0)
        self.unreached: set[str] = set()
        """The choices that the time did not reach."""
        self.untimable: set[str] = set()
        """Those whose region no timed sample runs at a known size, or that does not run alone."""

    def survey(self) -> Decisions:
        """The decisions for the first build."""

        def judge(choice: Choice) -> Decision:
            self._surveyed[choice.key] = self._contest(choice, _region(choice))
            return _default(choice)

        return Decisions(judge=judge)

    def tune(self) -> Decisions:
        """Time what the survey found. Returns the decisions for the second build."""
        wanted = max(_RUNS * self._probe.seconds, _SECONDS_PER_CONTEST * len(self._contests))
        self._has_time = timing.allowance(min(max(wanted, _LEAST_SECONDS), _MOST_SECONDS))
        contests = sorted(self._contests.values(), key=lambda each: -each.stake)
        # Stakes are guesses that compare badly across rules, so each rule's largest goes first.
        leaders = {each.choice.rule: each for each in reversed(contests)}
        for contest in sorted(contests, key=lambda each: leaders[each.choice.rule] is not each):
            self._hold(contest)
        self._probe = self._new_probe()  # new tensors and their sizes have other names in another build
        return Decisions(judge=self._judge)

    def _new_probe(self) -> Probe:
        return Probe(self._context.runtime, self._context.samples.for_timing)

    def _judge(self, choice: Choice) -> Decision:
        """The result for the region as it is now, or else for the region as it was surveyed."""
        contest, region = self._surveyed.get(choice.key), _region(choice)
        is_examined = choice.key in self._surveyed
        if (contest is None or contest.region.signature != region.signature) and self._has_time():
            is_examined = True
            if current := self._contest(choice, region):
                self._hold(current)
                contest = current if current.decision or contest is None else contest
        if contest and contest.decision and contest.decision.chosen in choice.options:
            return contest.decision
        is_reached = contest.is_reached if contest else is_examined
        (self.untimable if is_reached else self.unreached).add(choice.key)
        return _default(choice)

    def _contest(self, choice: Choice, region: Region) -> _Contest | None:
        """Enter the choice in its contest. There is none if no sample reaches it with known shapes."""
        if any(dims(value) is None for value in region.inputs):
            return None
        try:
            seen = self._probe.observations(choice.model, choice.nodes[0].graph, region.inputs)
        except RunError:
            return None
        by_size = {tuple(map(each.shape, region.inputs)): each for each in seen}
        if not by_size:
            return None
        sizes = sorted(by_size, key=lambda shapes: sum(map(math.prod, shapes)))  # a quick loss ends it
        key = choice.rule, choice.options, region.signature, *sizes
        contest = self._contests.setdefault(key, _Contest(choice, region, [by_size[each] for each in sizes]))
        contest.keys.append(choice.key)
        contest.stake += sum(work(choice.nodes, each.shape) for each in seen)
        return contest

    def _hold(self, contest: _Contest) -> None:
        if not contest.is_reached and self._has_time():
            contest.is_reached = True
            count = sum(each.is_reached for each in self._contests.values())
            self._context.progress(f"tuning {contest.choice.rule} (region {count} of {len(self._contests)})")
            with suppress(RunError):  # made-up numbers need not be valid inputs
                contest.decision = self._race(contest)
        if contest.decision:
            self._decided |= dict.fromkeys(contest.keys, contest.decision)

    def _race(self, contest: _Contest) -> Decision:
        choice, inputs = contest.choice, [each.feeds(contest.region.inputs) for each in contest.observations]
        decision, best = _default(choice), self._built(contest, choice.default)
        for option in (option for option in choice.options if option != choice.default):
            rival = self._built(contest, option)
            found = self._compare(best, rival, inputs)
            if found.faster:  # it must win twice, since a session's threads and buffers can be badly placed
                again = self._compare(best, rival, inputs)
                found = min(found, again, key=lambda each: (each.faster, each.speedup))
            leader = decision.milliseconds.setdefault(decision.chosen, round(found.latency.before_ms, 4))
            decision.milliseconds[option] = round(leader / found.speedup, 4)
            if found.faster or (option == KEEP and self._loses_at_one_size(best, rival, inputs)):
                decision.chosen, best = option, rival
        return decision

    def _loses_at_one_size(self, default: ir.Model, kept: ir.Model, inputs: Sequence[Feeds]) -> bool:
        """A default that rewrites is held to this too, however much it gains at the other sizes."""
        return len(inputs) > 1 and all(self._compare(kept, default, inputs).slower for _ in range(2))

    def _compare(self, best: ir.Model, rival: ir.Model, inputs: Sequence[Feeds]) -> timing.Speedup:
        return timing.compare(self._context.runtime, best, rival, inputs, _SECONDS_PER_OPTION)

    def _built(self, contest: _Contest, option: str) -> ir.Model:
        """The region after all the passes, since an option may pay only through later rewrites."""
        own = {contest.keys[0]: Decision(option, contest.choice.default)}
        model = clone(contest.region.model)
        run_passes(model, self._passes, self._context.quiet(Decisions(self._decided | own)))
        return model


def _region(choice: Choice) -> Region:
    return cut(choice.model, neighbourhood(choice.nodes), choice.nodes[0])


def _default(choice: Choice) -> Decision:
    return Decision(choice.default, choice.default)
