"""fp16 and bf16: mark the nodes that must stay in fp32, and convert the others."""

from collections.abc import Iterator

from fuser import (
    MICROSOFT,
    Context,
    DataType,
    Model,
    Op,
    Options,
    Pass,
    Patch,
    Rewriter,
    Value,
    label,
    require,
    rule,
)

from ...common.fused_gelu import ENDS, fused_gelu, gelu_ending_at
from .conversion import key_of
from .marking import Marking, Marks
from .rectifiers import spell_out_rectifier

NAME = "float-to-half"
_BF16_OPSET = 22  # the first in which Conv takes it


@rule(Op(ENDS))
def gelu_as_one_operator(patch: Patch) -> Value:
    """Once its constants are rounded, nothing would recognise a spelled-out Gelu."""
    gelu = require(gelu_ending_at(patch.root.outputs[0]))
    require(len(gelu.nodes) > 1 and patch.supports("FastGelu", _half_type(patch.context.options), MICROSOFT))
    require(not any(map(patch.context.blocklist.blocks, gelu.nodes)))
    patch.take(*gelu.nodes)
    return fused_gelu(patch, gelu, gelu.x)


def float_to_half(model: Model, context: Context) -> int:
    Rewriter([gelu_as_one_operator])(model, context)
    marking = Marking(model, _half_type(context.options), context)
    marking.guard()
    marks = context.decisions.recall(NAME, Marks, marking.decide)
    marking.adopt(marks)
    kept = marking.kept
    labels = {key_of(node): label(node) for node in marking.nodes}
    context.record.details |= {
        "kept_in_fp32": {labels.get(key, key): reason for key, reason in kept.items()},
        "layer_errors": {labels.get(key, key): error for key, error in marks["errors"].items()},
    }
    lowered = [node for node in marking.signatures if key_of(node) not in kept]
    ends = (*model.graph.inputs, *model.graph.outputs)
    changes_interface = context.options.convert_io and any(value.dtype == DataType.FLOAT for value in ends)
    marking.convert(model, lowered)
    Rewriter([spell_out_rectifier])(model, context)
    context.notes += _notes(len(lowered), len(kept), context)
    return len(lowered) or int(changes_interface)


def _notes(lowered: int, kept: int, context: Context) -> Iterator[str]:
    precision = "bf16" if context.options.precision == "bf16" else "fp16"
    if not lowered:
        yield f"No layer could go to {precision}. --report says why."
        return
    if kept:
        yield f"Kept in fp32: {kept} of {lowered + kept} nodes. --report says why."
    if context.target.is_cpu:
        yield "fp16 saves space but will not be faster on x86, where onnxruntime computes it in fp32."


def _half_type(options: Options) -> DataType:
    return DataType.BFLOAT16 if options.precision == "bf16" else DataType.FLOAT16


PASS = Pass(
    NAME,
    "precision",
    "Compute in fp16 or bf16 wherever the target, the range and the accuracy budget allow.",
    float_to_half,
    precisions=("fp16", "bf16"),
    opset=lambda options: _BF16_OPSET if options.precision == "bf16" else 0,
)
