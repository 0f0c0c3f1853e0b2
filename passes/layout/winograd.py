"""Winograd's minimal filtering along H, for Convs that are wide enough to be bound by arithmetic.

Only one axis is transformed. That leaves ordinary blocked Convs with prepacked weights in the middle;
transforming both would need batched MatMuls, which lose more than the second axis gains.
"""

import numpy as np

from fuser import KEEP, Array, Op, Patch, Value, require, rule, rule_pass, size_of

from ..common.layers import Layer
from ..common.nchwc import NEEDS_STATIC_SIZE, blocks, channels_of

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; more would round too coarsely in float32
_NARROWEST = 32


@rule(Op("Conv"))
def winograd(patch: Patch) -> Value:
    """Each `tile` rows of the output cost `tile + taps - 1` products rather than `tile * taps`."""
    layer = require(Layer.of(patch.root))
    require(len(layer.kernel) == 2 and layer.groups == 1 and patch.context.options.precision == "fp32")
    taps, pads = layer.kernel[0], require(layer.pads)
    require(taps in (3, 5) and layer.strides[0] == layer.dilations[0] == 1)
    widths = require(channels_of(layer.x)), layer.outputs
    require(min(widths) >= _NARROWEST and not any(width % min(blocks(patch)) for width in widths))
    # At other sizes the larger weights could cost more than is saved, so the size must be the timed one.
    height, width = (require(size_of(layer.output, axis), NEEDS_STATIC_SIZE) for axis in (2, 3))
    require(height >= 4 and np.isfinite(layer.weights).all())
    tile = int(patch.choose("2", "4", default=KEEP))
    tiles = -(-height // tile)
    gather, spread, combine = _transforms(tile, taps)

    products = []
    edges = [pads[0], 0, pads[2] + tiles * tile - height, 0]
    along_rows = {
        "strides": [1, layer.strides[1]],
        "dilations": [1, layer.dilations[1]],
        "pads": [0, pads[1], 0, pads[3]],
    }
    for point, (inward, weighting) in enumerate(zip(gather, spread, strict=True)):
        kernel = np.tile(inward.reshape(1, 1, -1, 1), (layer.inputs, 1, 1, 1))
        rows = Layer(
            "Conv", layer.x, kernel, None, layer.inputs, {"strides": [tile, 1], "pads": edges}
        ).build(patch)
        weights = np.einsum("oihw,h->oiw", layer.weights, weighting)[:, :, None]
        bias = layer.bias if point == _POINTS.index(1) else None  # that product goes into every row once
        products.append(Layer("Conv", rows, weights, bias, 1, along_rows).build(patch))

    op = patch.op
    stacked = op(
        "Reshape", op("Concat", *products, axis=1), [0, len(products), layer.outputs * tiles * width]
    )
    by_row = op("Reshape", op("MatMul", combine, stacked), [0, tile, layer.outputs * tiles, width])
    result = op(
        "Reshape", op("Transpose", by_row, perm=[0, 2, 1, 3]), [0, layer.outputs, tiles * tile, width]
    )
    return result if tiles * tile == height else op("Slice", result, starts=[0], ends=[height], axes=[2])


def _transforms(tile: int, taps: int) -> tuple[Array, Array, Array]:
    """Toom-Cook matrices, such that y = combine @ (spread @ w * gather @ x)."""
    count = tile + taps - 1

    def powers(length: int) -> Array:
        return np.vstack(
            [np.vander(np.array(_POINTS[: count - 1], float), length, increasing=True), np.eye(length)[-1]]
        )

    return np.linalg.inv(powers(count)).T.round(12), powers(taps), powers(tile).T


PASS = rule_pass(
    "winograd",
    "layout",
    "Use Winograd's algorithm for wide Convs of static size, where that measures faster.",
    [winograd],
)
