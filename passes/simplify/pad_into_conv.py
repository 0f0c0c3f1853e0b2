"""Zero padding, done by the convolution that follows it."""

import numpy as np

from fuser import Node, Op, Patch, Value, argument, rank, require, rule, rule_pass


@rule(
    Op(
        "Conv",
        Op("Pad", "x", name="pad", shared=True, mode="constant"),
        "weights",
        name="conv",
        auto_pad=("NOTSET", "VALID"),
    )
)
def fold_pad_into_conv(patch: Patch, x: Value, pad: Node, weights: Value, conv: Node) -> Value:
    """conv(pad(x, p), pads=q) = conv(x, pads=p + q)"""
    fill = argument(pad, "constant_value", argument(pad, "value", 0))
    require(not np.any(fill), "it does not pad with zeros")
    count = require(rank(weights))
    axes, amounts = list(argument(pad, "axes", range(count))), require(argument(pad, "pads"))
    require(len(amounts) == 2 * len(axes) and all(-count <= axis < count for axis in axes))
    sides = np.zeros((2, count), np.int64)
    sides[:, axes] = np.reshape(amounts, (2, -1))
    require((sides >= 0).all() and not sides[:, :2].any(), "it crops, or pads the batch or the channels")
    own = argument(conv, "pads", 0) if argument(conv, "auto_pad") == "NOTSET" else 0
    return patch.like(conv, x, pads=(sides[:, 2:].ravel() + own).tolist(), auto_pad=None)


PASS = rule_pass(
    "pad-into-conv", "simplify", "Let a Conv do the zero padding before it.", [fold_pad_into_conv]
)
