"""Winograd's minimal filtering (arXiv 1509.09308), for Convs that are wide enough to be bound by arithmetic.

Products and transforms are all Convs, so they stay in onnxruntime's blocked layout. Batched MatMuls would
leave it, and measured slower. The pass comes late since the others would take its Convs apart again.
"""

import numpy as np

from fuser import KEEP, Context, Model, Node, Op, Pass, Patch, Rewriter, Value, is_op, require, rule, walk

from ...common.chains import Chain
from ...common.layers import Layer
from ...common.nchwc import channels_of
from .stage import TiledStage
from .transform import is_tileable

_NARROWEST = 32
_NARROWEST_FOR_BOTH_AXES = 128
"""A second axis doubles the passes over memory, which fewer channels do not make up for."""
_TILES = {"4": (4, 1), "4x2": (4, 2), "2x2": (2, 2)}
"""The rows and columns of a tile, by option. Tiles of 6 rows, or of 4x4, measured no faster."""


def winograd(patch: Patch) -> dict[Value, Value]:
    """Each m rows of a Conv's output cost m + taps - 1 products rather than m * taps."""
    stage = require(_stage_at(patch.root, patch.context))
    wide = [layer for layer in stage.layers if _is_wide(layer, patch.context)]
    both_axes = all(is_tileable(layer, 1) for layer in wide) and any(
        min(layer.inputs, layer.outputs) >= _NARROWEST_FOR_BOTH_AXES for layer in wide
    )
    patch.take(*stage.nodes)
    tile = _TILES[patch.choose(*(_TILES if both_axes else ["4"]), default=KEEP)]
    return TiledStage(patch, stage, wide, tile).results()


def _stage_at(conv: Node, context: Context) -> Chain | None:
    """A wide Conv with all those that only elementwise work and narrowing Convs separate from it."""
    first = Layer.of(conv)
    if first is None or first.x.graph is not conv.graph or not _is_wide(first, context):
        return None

    def belongs(layer: Layer) -> bool:
        return _is_wide(layer, context) or (layer.x is not first.x and _is_narrowing(layer))

    return Chain.starting_at(first.x, first.axis, belongs, skips=True).past_layers()


def _is_dense(layer: Layer) -> bool:
    is_conv = layer.op_type == "Conv" and layer.groups == 1 and channels_of(layer.x) is not None
    return is_conv and layer.pads is not None and min(layer.pads) >= 0


def _is_wide(layer: Layer, context: Context) -> bool:
    block = min(context.target.channel_blocks, default=1)
    fits = all(width >= _NARROWEST and width % block == 0 for width in (layer.inputs, layer.outputs))
    if not (fits and _is_dense(layer) and is_tileable(layer, 0)):
        return False
    has_work = min(layer.inputs, layer.outputs) * layer.kernel[1] >= 3 * _NARROWEST
    return has_work and bool(np.isfinite(layer.weights).all())


def _is_narrowing(layer: Layer) -> bool:
    """Whether it leaves far fewer channels to interleave, and can work on phases."""
    return (
        _is_dense(layer) and 2 * layer.outputs <= layer.inputs and {*layer.strides, *layer.dilations} == {1}
    )


def _rewrite_stages(model: Model, context: Context) -> int:
    """Offer each stage once, at its first Conv. A rule alone would offer every tail of a kept one too."""
    firsts, covered = set(), set()
    for node in walk(model.graph):
        if is_op(node, "Conv") and node not in covered and (stage := _stage_at(node, context)):
            firsts.add(node)
            covered.update(stage.nodes)
    return Rewriter([rule(Op("Conv"), where=firsts.__contains__)(winograd)])(model, context)


PASS = Pass(
    "winograd",
    "target",
    "Use Winograd's algorithm for runs of wide Convs, where that measures faster.",
    _rewrite_stages,
    targets=("onnx", "cpu"),
    precisions=("fp32",),
    skipped_with=["layout"],
)
