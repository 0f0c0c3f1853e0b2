"""Times each option of a choice on the region around it."""

from collections.abc import Callable, Hashable, Sequence

import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph.names import clone
from fuser.graph.queries import dims
from fuser.rewriting.choices import Choice, Decision, Decisions
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass, run_passes
from fuser.runtime import Feeds, timing
from fuser.tuning.probe import Probe
from fuser.tuning.regions import Region, cut, neighbourhood

_SECONDS_PER_OPTION = 0.8


class Tuner:
    """Keeps an option only if it beats the default by more than the noise."""

    def __init__(self, passes: Sequence[Pass], context: Context, has_time: Callable[[], bool]) -> None:
        """Once there is no time left, regions that are new take their default."""
        self._passes, self._context, self._has_time = passes, context, has_time
        self._probe = Probe(context.runtime, context.samples.feeds[0])
        self._timed: dict[Hashable, Decision] = {}
        self.decisions = Decisions(judge=self._judge)

    def _judge(self, choice: Choice) -> Decision:
        untimed = Decision(choice.default, choice.default)
        if choice.nodes[0].graph is not choice.model.graph:
            return untimed
        nodes = neighbourhood(choice.nodes)
        region = cut(choice.model, nodes)
        if any(dims(value) is None for value in region.inputs):
            return untimed
        try:
            feeds = self._probe.feeds(choice.model, region.inputs)
            sizes = tuple(array.shape for array in feeds.values())
            key = choice.rule, choice.options, nodes.index(choice.nodes[0]), region.signature, sizes
            if key not in self._timed and self._has_time():
                self._context.progress(f"tuning {key[0]} (region {len(self._timed) + 1})")
                self._timed[key] = self._race(choice, region, feeds)
        except RunError:  # made-up numbers need not be valid inputs
            return untimed
        return self._timed.get(key, untimed)

    def _race(self, choice: Choice, region: Region, feeds: Feeds) -> Decision:
        decision = Decision(choice.default, choice.default)
        best = self._built(choice, region, choice.default)
        for option in (option for option in choice.options if option != choice.default):
            rival = self._built(choice, region, option)
            found = self._compare(best, rival, feeds)
            if found.faster:  # it must win twice, since a session's threads and buffers can be badly placed
                found = min(
                    found, self._compare(best, rival, feeds), key=lambda each: (each.faster, each.speedup)
                )
            leader = decision.milliseconds.setdefault(decision.chosen, round(found.latency.before_ms, 4))
            decision.milliseconds[option] = round(leader / found.speedup, 4)
            if found.faster:
                decision.chosen, best = option, rival
        return decision

    def _compare(self, best: ir.Model, rival: ir.Model, feeds: Feeds) -> timing.Speedup:
        return timing.compare(self._context.runtime, best, rival, [feeds], _SECONDS_PER_OPTION)

    def _built(self, choice: Choice, region: Region, option: str) -> ir.Model:
        """The region after all the passes, since an option may pay only through later rewrites."""
        decisions = Decisions({**self.decisions.made, choice.key: Decision(option, choice.default)})
        quiet = self._context.quiet(decisions)
        model = clone(region.model)
        run_passes(model, self._passes, quiet)
        return model
