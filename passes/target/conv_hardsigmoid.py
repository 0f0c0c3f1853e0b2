"""Conv followed by HardSigmoid, as in the gate of a squeeze-excite block."""

import numpy as np

from fuser import Op, Patch, Value, is_private, require, rule, rule_pass

from ..common.activations import Activation, clipped_line
from ..common.biased import take_layer
from ..common.fused_conv import with_activation


@rule(Op("HardSigmoid|Clip|Mul|Div"))
def fuse_hard_sigmoid(patch: Patch) -> Value:
    """hardsigmoid(conv(x, W, b)) = clip(conv(x, alpha * W, alpha * b + beta), 0, 1)

    In a HardSwish the Conv has a second user, so it is left alone.
    """
    gate = require(Activation.ending_at(patch.root.outputs[0]))
    if gate.kind == "Clip" and gate.settings == {"min": 0, "max": 1}:
        gate = clipped_line(patch.root, 1.0)
        require(bool(gate.nodes))
    require(gate.kind == "HardSigmoid")
    if patch.target.name == "cpu":
        return with_activation(patch, gate)
    layer = take_layer(patch, gate.x, "Conv")
    require(is_private(gate.x, gate.nodes), "an inner value is needed elsewhere")
    patch.take(*gate.nodes)
    slope, offset = (np.full(layer.outputs, gate.settings[name]) for name in ("alpha", "beta"))
    return patch.op("Clip", layer.fold_output_affine(slope, offset).build(patch), min=0.0, max=1.0)


PASS = rule_pass(
    "conv-hardsigmoid",
    "target",
    "Fold HardSigmoid into the Conv before it: as weights and a Clip, or for the cpu target as FusedConv.",
    [fuse_hard_sigmoid],
    targets=("onnx", "cpu"),
)
