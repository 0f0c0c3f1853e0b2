"""Decides a build's choices by timing, and drops the passes that cost time."""

from collections.abc import Mapping

import onnx_ir as ir

from fuser.optimizer.builds import Build, BuildEnvironment
from fuser.rewriting.choices import Decision, Decisions, overruled
from fuser.runtime import timing
from fuser.tuning import Tuner, confirmed

_SECONDS_FOR_REGIONS, _SECONDS_FOR_CONFIRMING = 25.0, 12.0


def tuned(environment: BuildEnvironment, default: Build) -> Build:
    def build(decisions: Mapping[str, Decision]) -> Build:
        return environment.build(default.passes, Decisions(decisions))

    def speedup(before: Build, after: Build) -> float:
        return environment.time(before.model, after.model).speedup

    tuner = Tuner(default.passes, environment.context(Decisions()), timing.allowance(_SECONDS_FOR_REGIONS))
    best = environment.build(default.passes, tuner.decisions)
    made = tuner.decisions.made
    best = confirmed(made, best, build, speedup, timing.allowance(_SECONDS_FOR_CONFIRMING))
    has_wins = any(each.chosen != each.default for each in best.context.decisions.made.values())
    return build(overruled(made, made)) if has_wins and speedup(default, best) < 1 else best


def without_costly_passes(environment: BuildEnvironment, original: ir.Model, build: Build) -> Build:
    for suspect in reversed(build.active):
        trial = environment.without(build, [suspect])
        if environment.time(build.model, trial.model).faster:
            environment.left_out[suspect.name], build = "it made the model slower", trial
            if not environment.time(original, build.model).slower:
                return build
    if not environment.time(original, build.model).slower:  # the first verdict was a disturbance
        return build
    environment.left_out.update({each.name: "the result was slower" for each in build.passes})
    return environment.without(build, build.passes)
