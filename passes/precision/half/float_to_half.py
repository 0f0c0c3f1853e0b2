"""fp16 and bf16, wherever the guards allow."""

from fuser import (
    MICROSOFT,
    Calibrator,
    Context,
    DataType,
    Lowering,
    Model,
    Op,
    Options,
    Pass,
    Patch,
    Rewriter,
    Value,
    require,
    rule,
)

from ...common.fused_gelu import ENDS, fused_gelu, gelu_ending_at
from .marking import Marking

_BF16_OPSET = 22  # the first in which Conv takes it


def offer_half(model: Model, context: Context, calibrator: Calibrator) -> Lowering:
    half = _half_type(context.options)

    @rule(Op(ENDS))
    def gelu_as_one_operator(patch: Patch) -> Value:
        """Fuse a spelled-out Gelu now, since nothing would recognise it once its constants are rounded."""
        gelu = require(gelu_ending_at(patch.root.outputs[0]))
        require(len(gelu.nodes) > 1 and patch.supports("FastGelu", half, MICROSOFT))
        require(not any(map(calibrator.blocklist.blocks, gelu.nodes)))
        patch.take(*gelu.nodes)
        return fused_gelu(patch, gelu, gelu.x)

    Rewriter([gelu_as_one_operator])(model, context)
    return Marking(model, half, context, calibrator)


def _half_type(options: Options) -> DataType:
    return DataType.BFLOAT16 if options.precision == "bf16" else DataType.FLOAT16


PASS = Pass(
    "float-to-half",
    "precision",
    "Compute in fp16 or bf16 wherever the target, the range and the accuracy budget allow.",
    precisions=("fp16", "bf16"),
    lowering=offer_half,
    opset=lambda _, options: _BF16_OPSET if options.precision == "bf16" else 0,
)
