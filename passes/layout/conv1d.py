"""Only two-dimensional Convs are blocked."""

from fuser import KEEP, DataType, Op, Patch, Value, require, rule, rule_pass

from ..layers import Layer


@rule(Op("Conv"))
def conv1d_as_conv2d(patch: Patch) -> Value:
    """The signal becomes an image of one row. The Squeezes between two such Convs sink and cancel."""
    layer = require(Layer.of(patch.root))
    require(len(layer.kernel) == 1 and layer.x.dtype == DataType.FLOAT)
    # The runtime gives each thread 32 or 64 output channels of a row, so a narrow Conv would use only one.
    patch.choose(default=None if layer.outputs >= 128 and layer.kernel[0] > 1 else KEEP)
    return patch.op("Squeeze", layer.in_one_row(patch).build(patch), axes=[2])


PASS = rule_pass(
    "conv1d", "layout", "Run a Conv1d as a Conv2d, where that measures faster.", [conv1d_as_conv2d]
)
