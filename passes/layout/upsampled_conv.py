"""A 3x3 Conv of an upsampled image, computed at the small size with a quarter of the arithmetic."""

from dataclasses import replace

import numpy as np

from fuser import KEEP, Op, Patch, Value, require, rule, rule_pass

from ..common.layers import Layer
from ..common.nchwc import channels_of
from ..common.upsampling import Upsampling, upsample

_WIDE = 64  # input channels from which the saved arithmetic outweighs the extra passes over memory


@rule(Op("Conv", "y"))
def conv_at_small_size(patch: Patch, y: Value) -> Value:
    """Along an axis of z that is doubled, the kernel (a, b, c) gives

        edge[i] = a * z[i - 1] + c * z[i]
        out[2i - 1] = b * z[i - 1] + edge[i]
        out[2i] = b * z[i] + edge[i]

    so out is doubled(b * z) plus doubled(edge) without its first and last pixel.
    """
    layer, found = require(Layer.of(patch.root)), require(Upsampling.of(y))
    require(layer.kernel == (3, 3) and layer.pads == [1] * 4 and {*layer.strides, *layer.dilations} == {1})
    require(layer.groups == 1 and found.factors[0] % 2 == found.factors[1] % 2 == 0)
    require(patch.context.options.precision == "fp32")  # in int8 the plain Conv is faster
    channels = require(channels_of(layer.output))
    patch.take(found.node)
    patch.choose(default=None if layer.inputs >= max(_WIDE, channels) and channels % 8 == 0 else KEEP)
    z = upsample(patch, found.x, (found.factors[0] // 2, found.factors[1] // 2))

    def term(row_edge: int, column_edge: int) -> Value:
        taps = [slice(0, 3, 2) if edge else slice(1, 2) for edge in (row_edge, column_edge)]
        bias = None if row_edge or column_edge else layer.bias
        geometry = {"pads": [row_edge, column_edge] * 2}
        return replace(layer, weights=layer.weights[..., *taps], bias=bias, geometry=geometry).build(patch, z)

    def doubled(centre: Value, edge: Value, factors: tuple[int, int]) -> Value:
        crop = np.zeros(
            (channels, 1, 2 * factors[0] - 1, 2 * factors[1] - 1)
        )  # a Slice would leave the layout
        crop[..., factors[0] - 1, factors[1] - 1] = 1
        cropped = Layer("Conv", upsample(patch, edge, factors), crop, groups=channels).build(patch)
        return patch.op("Add", upsample(patch, centre, factors), cropped)

    rows = [doubled(term(edge, 0), term(edge, 1), (1, 2)) for edge in (0, 1)]
    return doubled(rows[0], rows[1], (2, 1))


PASS = rule_pass(
    "upsampled-conv",
    "layout",
    "Compute a 3x3 Conv that follows a nearest upsampling at the small size.",
    [conv_at_small_size],
)
