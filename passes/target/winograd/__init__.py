"""Winograd's minimal filtering (arXiv 1509.09308), for Convs that are wide enough to be bound by arithmetic.

Products and transforms are all Convs, so they stay in onnxruntime's blocked layout. It comes this late since
the other passes would only take them apart again.
"""

from fuser import KEEP, Context, Model, Node, Op, Pass, Patch, Rewriter, Value, is_op, require, rule, walk

from ...common.chains import Chain
from ...common.layers import Layer
from ...common.nchwc import channels_of
from .stage import TiledStage
from .transform import is_tileable

_NARROWEST = 32
_NARROWEST_FOR_BOTH_AXES = 128
"""A second axis doubles the passes over memory, which fewer channels do not make up for."""
_ROW_TILES = {"4": (4, 1), "2": (2, 1)}
_TILES = _ROW_TILES | {"4x2": (4, 2), "2x2": (2, 2)}


def winograd(patch: Patch) -> dict[Value, Value]:
    """Each m rows of a Conv's output cost m + taps - 1 products rather than m * taps."""
    stage = require(_stage_at(patch.root, patch.context))
    both_axes = all(is_tileable(layer, 1) for layer in stage.layers) and any(
        min(layer.inputs, layer.outputs) >= 32 for layer in stage.layers
    )
    patch.take(*stage.nodes)
    tile = _TILES[patch.choose(*(_TILES if both_axes else _ROW_TILES), default=KEEP)]
    return TiledStage(patch, stage, tile).results()


def _stage_at(conv: Node, context: Context) -> Chain | None:
    """The Conv with all those that only elementwise work separates from it, if it suits the algorithm."""

    def suits(layer: Layer) -> bool:
        is_wide = all(
            width >= _NARROWEST and width % min(context.target.channel_blocks) == 0
            for width in (layer.inputs, layer.outputs)
        )
        is_dense = layer.op_type == "Conv" and layer.groups == 1 and channels_of(layer.x) is not None
        return is_dense and is_wide and is_tileable(layer, 0)

    layer = Layer.of(conv)
    if layer is None or not suits(layer):
        return None
    return Chain.starting_at(layer.x, layer.axis, suits, skips=True).past_layers()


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
)
