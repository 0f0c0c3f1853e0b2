"""Finds the passes that help against a cause by trying them, so that plugins count like built-in ones."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from fuser.analysis.causes import Cause, structural_causes
from fuser.errors import RunError
from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass, run_passes, select
from fuser.runtime.profiling import KernelProfile, loaded_graph

_CURABLE = ("layout", "denormals")


def credit_passes(model: ir.Model, causes: Sequence[Cause], context: Context) -> None:
    """Run the default pipeline on `model` itself, and add each pass to the causes that it shrinks."""
    curable = {(cause.kind, cause.operator): cause for cause in causes if cause.kind in _CURABLE}
    left = _extent(curable.values())

    def watched(original: Pass) -> Pass:
        def run(model: ir.Model, context: Context) -> int:
            rewrites = original.run(model, context) if any(left.values()) else 0
            if rewrites:
                now = _extent(
                    structural_causes(model, KernelProfile([], loaded_graph(context.runtime, model)))
                )
                for key, cause in curable.items():
                    if now.get(key, 0) < left[key]:
                        left[key] = now.get(key, 0)
                        cause.passes = list(dict.fromkeys([*cause.passes, original.name]))
            return rewrites

        return replace(original, run=run)

    with suppress(RunError):  # the profile stands without further advice
        run_passes(model, [watched(each) for each in select(None, context.options)], context)


def _extent(causes: Iterable[Cause]) -> dict[tuple[str, str], int]:
    return {(cause.kind, cause.operator): len(cause.nodes) for cause in causes}
