"""Finds the options that would make a result faster, by timing a draft with each against it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError, RunError
from fuser.graph.last_token import has_several_positions, with_last_token
from fuser.graph.queries import dims, name_of, required_inputs
from fuser.graph.roles import caches
from fuser.optimizer.account import Account
from fuser.optimizer.builds import Build
from fuser.optimizer.drafts import WORTH_ADVISING, draft, gain
from fuser.reporting.report import Advice, Report
from fuser.runtime import Feeds, timing

_SECONDS = 30.0
"""No draft is begun after this time."""
_FULL_RANGE_NOISE = 4
"""The most by which full-range weights divide a squared error: twice the range halves their rounding."""


@dataclass(frozen=True)
class _Candidate:
    option: str
    condition: str
    feeds: Feeds
    build: Callable[[], ir.Model | None]


class Adviser:
    """Advises on the timed result of the default pipeline."""

    def __init__(self, original: ir.Model, result: Build, account: Account | None, report: Report) -> None:
        self._original, self._result, self._account, self._report = original, result, account, report
        options = result.context.options
        self._context = replace(
            result.context, options=replace(options, skip=(*options.skip, *report.left_out))
        )
        self._has_time = timing.allowance(0)

    def advise(self, seconds: float) -> None:
        """Add the advice to the report. No draft is begun once the `seconds` are over."""
        self._has_time, untried = timing.allowance(min(seconds, _SECONDS)), []
        for each in self._candidates():
            if not self._has_time():
                untried.append(each.option)
                continue
            self._context.progress(f"estimating the gain of {each.option}")
            with suppress(InputError, RunError):  # the option does not work on this model
                model = each.build()
                speedup = gain(self._context, self._result.model, model, each.feeds) if model else 1
                if speedup > WORTH_ADVISING:
                    self._report.advice.append(Advice(each.option, speedup, each.condition))
        if untried:
            self._report.notes.append(f"No time was left to estimate the gain of {', '.join(untried)}.")

    def _candidates(self) -> Iterator[_Candidate]:
        """The options that apply and were not given, the likeliest to gain first."""
        original, context = self._original, self._context
        options, inputs = context.options, context.samples.for_timing
        if has_several_positions(original):
            yield _Candidate(
                "--last-token",
                "on a prompt, if you read only the last position's logits",
                max(inputs, key=_tokens),
                lambda: draft(with_last_token(original), context),
            )
        if options.target == "onnx":
            yield _Candidate(
                "--target cpu",
                "if it runs only on the CPU provider of a current onnxruntime",
                inputs[0],
                lambda: draft(original, context, target="cpu"),
            )
        if not options.fix_shape and self._is_used_at_one_size():
            yield _Candidate(
                "--fix-shape",
                "if its inputs always have the sizes that were timed",
                inputs[0],
                lambda: draft(original, context, fix_shape=True),
            )
        if self._may_gain_by_full_range():
            yield _Candidate(
                "--full-range-weights", "if it runs only on CPUs with VNNI", inputs[0], self._at_full_range
            )

    def _is_used_at_one_size(self) -> bool:
        """Whether an input is dynamic, although all samples are alike and there is no cache to grow."""
        first, *others = self._context.samples.shapes
        inputs = (value for value in required_inputs(self._original.graph) if name_of(value) in first)
        is_dynamic = any(dims(value) != first[name_of(value)] for value in inputs)
        return is_dynamic and all(each == first for each in others) and not caches(self._original)

    def _may_gain_by_full_range(self) -> bool:
        """Finer weights run no faster, but may fit more layers into the budget."""
        if self._account is None or self._account.job.precision != "int8":
            return False
        own, *refused = [point.speedup or 1 for point in self._report.trade] or [1]
        is_narrow = not self._context.options.full_range_weights and self._context.target.weight_limit < 127
        return is_narrow and max(refused, default=0) > WORTH_ADVISING * own

    def _at_full_range(self) -> ir.Model | None:
        """The fastest of the refused selections that holds the budget with full-range weights."""
        assert self._account is not None and self._account.attempt.trials is not None
        job, is_withdrawn = self._account.job, self._result is not self._account.attempt.build
        reach = _FULL_RANGE_NOISE * job.budget.tolerance
        near = [each for each, score in self._account.refused(is_withdrawn) if score.risk <= reach]
        if not near:
            return None
        trials = job.at_full_range(self._account.attempt.trials)
        for selection in near:
            if job.budget.holds(job.budget.judge(trials.fitted(selection))):
                return trials.finished(selection)
            if not self._has_time():
                break
        return None


def _tokens(feeds: Feeds) -> float:
    """The size of the smallest integer matrix, which holds the ids: a mask covers the cache too."""
    matrices = (each for each in feeds.values() if isinstance(each, np.ndarray) and each.ndim == 2)
    return min((each.size for each in matrices if each.dtype.kind == "i"), default=math.inf)
