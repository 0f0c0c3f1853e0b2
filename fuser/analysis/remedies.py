"""Finds what helps against a cause by trying it, so that plugins count like built-in passes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from fuser.accuracy.precisions import precisions_of
from fuser.analysis.causes import Cause, structural_causes
from fuser.errors import InputError, RunError
from fuser.files import as_stored, stored_bytes
from fuser.graph.names import with_named_nodes
from fuser.optimizer.drafts import WORTH_ADVISING, draft, gain
from fuser.optimizer.prepare import prepare
from fuser.options import Options
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass, run_passes, select
from fuser.runtime.profiling import KernelProfile, loaded_graph
from fuser.samples import Samples

_CURABLE = ("layout", "denormals")
_WORTH_OPTIMIZING = 1.02
_INT8 = "--precision int8"
_LARGEST_INT8_DRAFT = 150e6
"""In bytes. Quantizing a larger model would take several times as long as profiling it."""

type _Option = tuple[Cause, str, dict[str, Any]]
"""An option to try against a cause, as it is typed and as keywords."""


def add_remedies(model: ir.Model, causes: Sequence[Cause], milliseconds: float, context: Context) -> None:
    """Give each cause the passes or the option that help, with the speedup. A run takes `milliseconds`."""
    curable, options = [cause for cause in causes if cause.kind in _CURABLE], list[_Option]()
    for cause in causes:
        if cause.kind == "weights-as-inputs" and context.samples.has_frozen_weights:
            curable.append(cause)
        elif cause.kind == "weights-as-inputs":
            options.append((cause, "--freeze-weights", {"freeze_weights": True}))
        elif cause.kind == "arithmetic" and not precisions_of(model):
            if stored_bytes(model) <= _LARGEST_INT8_DRAFT:
                options.append((cause, _INT8, {"precision": "int8"}))
            elif (speedup := 1 / (1 - (cause.milliseconds or 0) / milliseconds / 2)) > WORTH_ADVISING:
                cause.option, cause.speedup, cause.condition = _INT8, speedup, "if int8 halves this cost"
    if (curable or options) and not context.runtime.substitution:
        with suppress(InputError, RunError):  # the profile stands without further advice
            _time_remedies(model, curable, options, context)


def _time_remedies(
    model: ir.Model, curable: Sequence[Cause], options: Sequence[_Option], context: Context
) -> None:
    feeds = context.samples.feeds[0]
    optimized = with_named_nodes(prepare(model, context.options, context.samples, 0, []))
    helpers = _passes_against(curable, optimized, context)
    speedup = gain(context, as_stored(model), optimized, feeds)
    for cause, names in zip(curable, helpers, strict=True):
        if (names or cause.kind == "weights-as-inputs") and speedup > _WORTH_OPTIMIZING:
            cause.passes, cause.speedup = names, speedup
    for cause, option, changes in options:
        context.progress(f"estimating the gain of {option}")
        # Only speed is asked about, so even a made-up input may calibrate.
        samples = Samples(model, Options(samples=[feeds], **changes), context.runtime)
        candidate = draft(model, replace(context, samples=samples), **changes)
        # What plain `optimize` gains is no merit of the option.
        if (whole := gain(context, as_stored(model), candidate, feeds)) > WORTH_ADVISING * speedup:
            cause.option, cause.speedup = option, whole
            cause.condition = "if the accuracy budget admits every layer" * (option == _INT8)


def _passes_against(causes: Sequence[Cause], model: ir.Model, context: Context) -> list[list[str]]:
    """Run the default pipeline on `model` itself. Returns, for each cause, the passes that shrank it."""

    def extent() -> dict[tuple[str, str], int]:
        loaded = KernelProfile([], loaded_graph(context.runtime, model))
        return _extent(structural_causes(model, loaded, context.target))

    left = _extent(causes)
    if context.samples.has_frozen_weights:  # what that has cured is no pass's merit
        start = extent()
        left = {key: start.get(key, 0) for key in left}
    helpers: dict[tuple[str, str], dict[str, None]] = {key: {} for key in left}

    def watched(original: Pass) -> Pass:
        def run(model: ir.Model, context: Context) -> int:
            if (rewrites := original.run(model, context)) and any(left.values()):
                now = extent()
                for key in left:
                    if now.get(key, 0) < left[key]:
                        left[key], helpers[key][original.name] = now.get(key, 0), None
            return rewrites

        return replace(original, run=run)

    run_passes(model, [watched(each) for each in select(None, context.options)], context)
    return [list(helpers[cause.kind, cause.operator]) for cause in causes]


def _extent(causes: Iterable[Cause]) -> dict[tuple[str, str], int]:
    """The number of nodes that each cause affects, by its kind and operator."""
    return {(cause.kind, cause.operator): len(cause.nodes) for cause in causes}
