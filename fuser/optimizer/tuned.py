"""Decides a build's choices by timing, and drops the passes that cost time."""

from collections.abc import Mapping

import onnx_ir as ir

from fuser.optimizer.builds import Build, BuildEnvironment
from fuser.rewriting.choices import Decision, Decisions, overruled
from fuser.runtime import timing
from fuser.tuning import Tuner, confirmed

_SECONDS_FOR_CONFIRMING = 15.0


def tuned(environment: BuildEnvironment, default: Build, notes: list[str]) -> Build:
    def build(decisions: Mapping[str, Decision]) -> Build:
        return environment.build(default.passes, Decisions(decisions))

    def compare(before: Build, after: Build) -> timing.Speedup:
        return environment.time(before.model, after.model)

    tuner = Tuner(default.passes, environment.context(Decisions()))
    environment.build(default.passes, tuner.survey())
    best = environment.build(default.passes, tuner.tune())
    made = best.context.decisions.made
    if tuner.untimed:
        notes.append(
            f"The time for tuning did not reach {len(tuner.untimed)} of {len(made)} choices."
            " They took their defaults."
        )
    best = confirmed(made, best, build, compare, timing.allowance(_SECONDS_FOR_CONFIRMING))
    has_wins = any(each.chosen != each.default for each in best.context.decisions.made.values())
    return build(overruled(made, made)) if has_wins and compare(default, best).speedup < 1 else best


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
