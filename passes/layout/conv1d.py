"""Runs Conv1d as Conv2d, since only that gets the blocked NCHWc layout."""

import numpy as np

from fuser import KEEP, DataType, Op, Patch, Value, operand, producer, require, rule, rule_pass, size_of

from ..common.activations import OP_TYPES as ACTIVATIONS
from ..common.chains import Chain
from ..common.layers import Layer

_OUTPUTS_PER_THREAD = 64
"""The runtime shares out rows, and runs of 32 or 64 channels. A narrow Conv of one row gets one thread."""


@rule(Op("Conv"))
def signal_in_rows(patch: Patch) -> dict[Value, Value]:
    """A run of narrow Convs works on overlapping pieces of the signal, as the rows of an image.

    A row is wrong within the run's reach of a cut, and right at the signal's own ends. Each overlaps its
    neighbours by that reach, so the right parts cover the signal.
    """
    first = require(Layer.of(patch.root))
    require(_is_narrow_filter(first) and patch.opset >= 12 and patch.context.options.precision == "fp32")
    activation = producer(first.x, *ACTIVATIONS.split("|"))
    x = operand(activation) if activation else first.x
    channels = require(size_of(x, 1))
    chain = Chain.starting_at(x, -2, _is_narrow_filter, skips=True)
    require(len(chain.layers) > 1 and chain.layers[0].output is first.output)
    patch.take(*chain.nodes)
    count, op = int(patch.choose("2", "4", "8", default=KEEP)), patch.op

    reach, length = _reach(chain), op("Gather", op("Shape", x), [2])
    cuts = op("Div", op("Mul", length, np.arange(count + 1)), count)
    begins, ends = (op("Gather", cuts, np.arange(count) + step) for step in (0, 1))
    width = op("Min", length, op("Add", op("Div", length, count), 1 + 2 * reach))
    starts = op("Min", op("Max", op("Sub", begins, reach), 0), op("Sub", length, width))
    stops, firsts, lasts = op("Add", starts, width), op("Sub", begins, starts), op("Sub", ends, starts)

    signal = op("Unsqueeze", x, axes=[2])
    rows = [op("Slice", signal, *(op("Gather", v, [i]) for v in (starts, stops)), [3]) for i in range(count)]
    # A skip connection stays blocked only if a Conv writes it.
    image = Layer.depthwise(op("Concat", *rows, axis=2), np.ones(channels)).build(patch)

    def joined(image: Value) -> Value:
        def corner(row: int, columns: Value, index: int) -> Value:
            return op("Concat", [row], op("Gather", columns, [index]), axis=0)

        pieces = [
            op("Slice", image, corner(i, firsts, i), corner(i + 1, lasts, i), [2, 3]) for i in range(count)
        ]
        return op("Squeeze", op("Concat", *pieces, axis=3), axes=[2])

    return {old: joined(new) for old, new in chain.on_image(patch, image, Layer.along_rows).items()}


def _is_narrow_filter(layer: Layer) -> bool:
    """Whether it is a Conv1d that keeps the signal's length."""
    if layer.op_type != "Conv" or layer.strides != [1] or layer.x.dtype != DataType.FLOAT:
        return False
    keeps_length = sum(layer.pads or [-1]) == (layer.kernel[0] - 1) * layer.dilations[0]
    return keeps_length and layer.outputs <= _OUTPUTS_PER_THREAD and layer.inputs % 4 == 0


def _reach(chain: Chain) -> int:
    """The radius of the chain's receptive field."""
    reach = {chain.x: 0}
    for output, step in chain.steps.items():
        if isinstance(step, Layer):
            reach[output] = reach[step.x] + max(require(step.pads))
        else:
            reach[output] = max(reach[each] for each in step.inputs)
    return max(reach.values())


@rule(Op("Conv"))
def conv1d_as_conv2d(patch: Patch) -> Value:
    """The signal becomes an image of one row. The Squeezes between two such Convs sink and cancel."""
    layer = require(Layer.of(patch.root))
    require(len(layer.kernel) == 1 and layer.x.dtype == DataType.FLOAT)
    patch.choose(default=None if layer.outputs > _OUTPUTS_PER_THREAD and layer.kernel[0] > 1 else KEEP)
    image = layer.along_rows().build(patch, patch.op("Unsqueeze", layer.x, axes=[2]))
    return patch.op("Squeeze", image, axes=[2])


PASS = rule_pass(
    "conv1d",
    "layout",
    "Run Conv1ds as Conv2ds, on one row or on several overlapping ones, where that measures faster.",
    [signal_in_rows, conv1d_as_conv2d],
)
