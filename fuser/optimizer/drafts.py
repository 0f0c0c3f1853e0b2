"""Quick builds under other options, which are only timed: never tuned, verified or saved."""

from dataclasses import replace
from typing import Any

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.optimizer.builds import BuildEnvironment
from fuser.optimizer.lossy import LossyJob
from fuser.optimizer.prepare import prepare
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import select
from fuser.runtime import Feeds, timing

WORTH_ADVISING = 1.1
"""The speedup from which an option is recommended."""
_TIMING_SECONDS, _RESOLUTION = 1.0, 0.05


def draft(original: ir.Model, context: Context, **changes: Any) -> ir.Model:
    """The result of the default pipeline, with the context's decisions and `changes` to its options."""
    options = replace(context.options, strict=False, **changes)
    passes, decisions = select(None, options), context.decisions.replayed()
    opset = max((each.opset(original, options) for each in passes), default=0)
    start = prepare(original, options, context.samples, opset, [])
    environment = BuildEnvironment(start, options, context.runtime, context.samples, lambda _: None, {})
    if not any(each.lossy for each in passes):
        return environment.build(passes, decisions).model
    return LossyJob(environment, passes, original, Blocklist(options, original), False).draft(decisions)


def gain(context: Context, baseline: ir.Model, candidate: ir.Model, feeds: Feeds) -> float:
    """The candidate's speedup, or 1 if it is not clearly faster."""
    found = timing.compare(context.runtime, baseline, candidate, [feeds], _TIMING_SECONDS, _RESOLUTION)
    return found.speedup if found.faster else 1.0
