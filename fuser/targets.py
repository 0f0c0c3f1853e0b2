"""Where the result will run, and which operators exist there."""

from dataclasses import dataclass

import onnx_ir as ir

from fuser.operators import MICROSOFT

_CPU_FUSED = {"FusedConv", "FusedGemm", "BiasGelu", "FastGelu", "Gelu", "QuickGelu"}
_CPU_FUSED |= {"SkipLayerNormalization", "MultiHeadAttention", "Attention"}


@dataclass(frozen=True)
class Target:
    name: str
    provider: str

    def check_precision(self, precision: str) -> None:
        """Raise InputError if the target cannot load this precision."""

    def supports(self, op_type: str, dtype: ir.DataType | None, opset: int, domain: str = "") -> bool:
        """Whether a new node may be written. `dtype` is that of its first input."""
        if domain == MICROSOFT:
            return self.name == "cpu" and op_type in _CPU_FUSED and dtype == ir.DataType.FLOAT
        return domain == ""


TARGETS = {
    "onnx": Target("onnx", "CPUExecutionProvider"),
    "cpu": Target("cpu", "CPUExecutionProvider"),
}
