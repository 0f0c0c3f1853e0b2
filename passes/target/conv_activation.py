"""Conv, a residual sum and an activation as one FusedConv."""

from fuser import (
    KEEP,
    Op,
    Patch,
    Value,
    dims,
    is_constant,
    operands,
    producer,
    rank,
    require,
    rule,
    rule_pass,
)

from ..common.activations import ENDS, Activation
from ..common.fused_conv import take_conv, with_activation, with_residual
from ..common.nchwc import STAYS_BLOCKED


@rule(Op(ENDS))
def fuse_activation(patch: Patch) -> Value:
    found = require(Activation.ending_at(patch.root.outputs[0]))
    larger = Activation.around(patch.root)
    require(larger is None or larger.output is found.output)  # the Clip in a spelled-out HardSwish
    fused = with_activation(patch, found)
    if not patch.target.is_cpu:  # CUDA's FusedConv takes a legacy path of cuDNN, which may be slower
        patch.choose("fuse", default=KEEP)
    return fused


@rule(Op("Add", "y", "residual"))
def fuse_residual(patch: Patch, y: Value, residual: Value) -> Value:
    """conv(x) + residual = FusedConv(x, residual)

    A choice: if the residual is not in the blocked layout, onnxruntime takes the whole Conv out of it.
    """
    require(patch.target.is_cpu and y is not residual)
    require(dims(y) is not None and dims(y) == dims(residual))
    fused = with_residual(patch, take_conv(patch, y), residual)
    require(len(y.uses()) == 1 and not y.is_graph_output(), "an inner value is needed elsewhere")
    patch.choose("fuse", default="fuse" if rank(y) != 4 or _comes_from_conv(residual) else KEEP)
    return fused


def _comes_from_conv(value: Value, depth: int = 3) -> bool:
    if node := producer(value, *STAYS_BLOCKED):
        return depth > 0 and all(
            _comes_from_conv(each, depth - 1) for each in operands(node) if not is_constant(each)
        )
    source = value.producer()
    return source is not None and source.op_type in ("Conv", "FusedConv")


PASS = rule_pass(
    "conv-activation",
    "target",
    "Write a Conv with its activation and its residual sum as one FusedConv.",
    [fuse_activation, fuse_residual],
    targets=("cpu", "cuda"),
)
