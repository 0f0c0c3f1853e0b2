"""Decides a build's choices by timing, and drops the passes that cost time."""

import math
from collections.abc import Mapping

import onnx_ir as ir

from fuser.optimizer.builds import Build, BuildEnvironment
from fuser.rewriting.choices import Decision, Decisions, overruled
from fuser.runtime import timing
from fuser.text import counted
from fuser.tuning import Tuner, are_needless, confirmed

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
    for keys, why in (
        (tuner.unreached, "The time for tuning did not reach"),
        (tuner.untimable, "These inputs gave no way to time"),
    ):
        if count := len(keys & made.keys()):
            notes.append(f"{why} {count} of {len(made)} choices. They took their defaults.")
    best = confirmed(made, best, build, compare, timing.allowance(_SECONDS_FOR_CONFIRMING))
    wins = [each for each in best.context.decisions.made.values() if each.is_win]
    return build(overruled(made, made)) if wins and are_needless(wins, best, default, compare) else best


def safe_on_smaller_images(
    environment: BuildEnvironment, original: ir.Model, build: Build, notes: list[str]
) -> Build:
    """Undo the narrowest wins, until the result is no slower than the original at a third of the size.

    Those are the ones whose added nodes cost more than they save, once there are fewer pixels.
    """
    made = build.context.decisions.made
    wins = sorted((key for key in made if made[key].is_win), key=lambda key: made[key].speedup)
    if not wins or (crop := environment.samples.smaller_image()) is None:
        return build

    def is_slow(candidate: Build) -> bool:
        return all(environment.time(original, candidate.model, inputs=[crop]).slower for _ in range(2))

    if is_slow(build):
        for count in sorted({math.ceil(len(wins) * quarters / 4) for quarters in (1, 2, 3, 4)}):
            plainer = environment.build(build.passes, Decisions(overruled(made, wins[:count])))
            if not is_slow(plainer):
                notes.append(
                    f"{counted(count, 'choice')} went back to the default, or the result would be slower than"
                    " the original on images of a third the size. --fix-shape tunes for this size alone."
                )
                return plainer
    return build


def without_costly_passes(environment: BuildEnvironment, original: ir.Model, build: Build) -> Build:
    """For a build that has measured slower than the original."""

    def is_slow(candidate: Build) -> bool:
        return environment.time(original, candidate.model).slower

    if not is_slow(build):  # the first timing was disturbed
        return build
    has_sizes = len(environment.samples.for_timing) > 1
    for suspect in reversed(build.active):
        trial = environment.without(build, [suspect])
        costs = environment.time(build.model, trial.model).faster
        # A pass may gain on the whole, and yet be the reason for a bad loss at one size.
        if costs or (has_sizes and environment.time(trial.model, build.model).slower and not is_slow(trial)):
            environment.left_out[suspect.name], build = "it made the model slower", trial
            if not is_slow(build):
                return build
    if not is_slow(build):
        return build
    environment.left_out.update({each.name: "the result was slower" for each in build.passes})
    return environment.without(build, build.passes)
