"""The precisions below fp32: their default tolerances, and which of them a model has."""

import onnx_ir as ir

from fuser.graph.operators import HALF, argument, is_quantized
from fuser.graph.queries import constant, is_op, operand, stored_tensors, walk
from fuser.runtime.emulation import half_types

TOLERANCES = {
    "fp32": {"auto": 0.002, "max": 0.001, "cosine": 0.001, "top1": 0.005, "iou": 0.005, "kl": 0.001},
    "fp16": {"auto": 0.002, "max": 0.01, "cosine": 0.001, "top1": 0.005, "iou": 0.005, "kl": 0.002},
    "bf16": {"auto": 0.005, "max": 0.05, "cosine": 0.005, "top1": 0.005, "iou": 0.005, "kl": 0.01},
    "int8": {"auto": 0.01, "max": 0.05, "cosine": 0.01, "top1": 0.01, "iou": 0.02, "kl": 0.02},
    "int4": {"auto": 0.02, "max": 0.1, "cosine": 0.02, "top1": 0.03, "iou": 0.05, "kl": 0.1},
}
"""By precision, from the finest to the coarsest, and by metric."""


def precisions_of(model: ir.Model) -> set[str]:
    """The precisions below fp32 that the model computes in or stores its weights in."""
    types = half_types(model) | {tensor.dtype for tensor in stored_tensors(model.graph)}
    found = {name for name, dtype in zip(("fp16", "bf16"), HALF, strict=True) if dtype in types}
    quantized = [node for node in walk(model.graph) if is_quantized(node)]
    has_nibbles = any(argument(node, "bits", 4) < 8 for node in quantized if node.op_type == "MatMulNBits")
    has_nibbles |= any(dtype is not None and dtype.is_integer() and dtype.bitwidth < 8 for dtype in types)
    has_bytes = bool(quantized) or any(map(_widens_byte_weights, walk(model.graph)))
    return found | ({"int8"} if has_bytes else set()) | ({"int4"} if has_nibbles else set())


def _widens_byte_weights(node: ir.Node) -> bool:
    """Whether it casts a stored matrix of bytes to be scaled, which needs no quantizing operator."""
    if not is_op(node, "Cast") or (weights := constant(operand(node))) is None:
        return False
    is_scaled = any(is_op(reader, "Mul") for reader in node.outputs[0].consumers())
    return weights.dtype.name == "int8" and weights.ndim > 1 and is_scaled


def added_precision(original: ir.Model, candidate: ir.Model) -> str:
    """The coarsest precision that the candidate has and the original lacks, or fp32."""
    return max(precisions_of(candidate) - precisions_of(original), key=list(TOLERANCES).index, default="fp32")
