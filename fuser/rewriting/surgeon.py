"""Passes that are written as functions over an onnx-graphsurgeon graph."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import onnx_ir as ir

from fuser.rewriting.context import Context
from fuser.rewriting.pass_manager import Pass

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


def surgeon_pass(
    function: Callable[[gs.Graph], object],
    *,
    name: str | None = None,
    stage: str = "fuse",
    description: str | None = None,
) -> Pass:
    """A pass of a function that edits a graphsurgeon graph in place.

    It gets one turn on a model, so it need not be idempotent. It may be called on several copies of it.
    """
    chosen = name or getattr(function, "__name__", "surgeon")

    def run(model: ir.Model, context: Context) -> int:
        from fuser.files.surgeon.adapter import edit

        if run in context.finished:
            return 0
        context.finished.add(run)
        return edit(model, function, chosen)

    return Pass(chosen, stage, description or (function.__doc__ or "").strip().partition("\n")[0], run)
