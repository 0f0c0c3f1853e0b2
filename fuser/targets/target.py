"""What each target runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from onnx_ir import DataType, Node, TensorType, Value

from fuser.errors import InputError
from fuser.graph.operators import MICROSOFT, find_schema
from fuser.targets.kernels import Binding, Kernel, find_kernels

_SPELLED_OUT = {
    "HardSwish": ("HardSigmoid", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "Swish": ("Sigmoid", "Mul"),
    "CastLike": ("Cast",),
    "GroupNormalization": ("ReduceMean", "Sqrt"),
}
"""Functions that onnxruntime replaces with their bodies, and the operators that limit their types."""


WEB = "onnxruntime-web"
"""Stands for a provider: the CPU's, compiled to WebAssembly."""

FIRST_RELEASES = {"SwiGLU": "1.32"}
"""Operators in the tables that the oldest supported onnxruntime lacks."""


@dataclass(frozen=True)
class Target:
    """A provider's kernels and the traits of its hardware."""

    name: str
    provider: str
    table: str
    """Which table of kernels describes it."""
    domains: tuple[str, ...] = ("", "ai.onnx.ml")
    """Of the operators that may be written for it."""
    channel_blocks: tuple[int, ...] = ()
    """The channels in a block of its NCHWc layout, with AVX2 and with AVX-512. Empty if it has none."""
    weight_limit: int = 127
    """The largest safe int8 weight. Without VNNI, x86 adds two products in 16 bits: 2 * 255 * 64 fits."""

    @property
    def is_cpu(self) -> bool:
        """Whether it runs on onnxruntime's own CPU kernels, native or in WebAssembly."""
        return self.table in ("cpu", "web")

    @property
    def device(self) -> str:
        return self.provider.removesuffix("ExecutionProvider")

    def check_precision(self, precision: str) -> None:
        """Raise InputError if the target cannot load this precision."""
        if precision == "bf16" and self.is_cpu:
            able = " or ".join(f"--target {each.name}" for each in TARGETS.values() if not each.is_cpu)
            raise InputError(f"onnxruntime's CPU provider cannot load bf16 layers; use {able}")

    def supports(self, op_type: str, dtype: DataType | None, opset: int, domain: str = "") -> bool:
        """Whether a new node may be written. `dtype` is that of its first input, or Where's data."""
        return domain in self.domains and _supports(self, op_type, dtype, opset, domain)

    def kernels(self, node: Node) -> Sequence[Kernel]:
        """All that the target has for the node's operator, on any types."""
        return find_kernels(self.table, node.op_type, node.version or 1, node.domain)

    def runs(self, node: Node, changes: Binding | None = None) -> bool:
        """Whether the target's own provider runs the node, with `changes` to the types of its variables."""
        found = self.kernels(node)
        if not found:
            first = next((value.dtype for value in node.inputs if value is not None), None)
            dtype = next(iter(changes.values())) if changes else first
            return _supports(self, node.op_type, dtype, node.version or 1, node.domain)
        binding = _bound(found[0].outputs, node.outputs) | _bound(found[0].inputs, node.inputs)
        return self._takes(found, {**binding, **(changes or {})})

    def _takes(self, found: Sequence[Kernel], binding: Binding) -> bool:
        attempts = [binding]
        if self.is_cpu:  # where it has no fp16 kernel, it casts around the fp32 one
            attempts.append({v: DataType.FLOAT if t == DataType.FLOAT16 else t for v, t in binding.items()})
        return any(kernel.takes(each) for each in attempts for kernel in found)


@cache
def _supports(target: Target, op_type: str, dtype: DataType | None, opset: int, domain: str) -> bool:
    found = find_kernels(target.table, op_type, opset, domain)
    if not found:
        if domain or find_schema(op_type, opset) is None:
            return False
        parts = _SPELLED_OUT.get(op_type, ())
        return op_type == "Constant" or (bool(parts) and all(target.supports(p, dtype, opset) for p in parts))
    variable = found[0].inputs[op_type == "Where" and dtype != DataType.BOOL]
    if dtype is None:
        return True
    if domain == MICROSOFT:  # a fused operator between Casts is no gain
        return any(kernel.takes({variable: dtype}) for kernel in found)
    return target._takes(found, {variable: dtype})


def _bound(variables: Sequence[str], values: Sequence[Value | None]) -> dict[str, DataType]:
    return {
        variable: value.dtype
        for variable, value in zip(variables, values, strict=False)
        if value is not None and value.dtype is not None and isinstance(value.type, TensorType)
    }


_WITH_FUSED = ("", "ai.onnx.ml", MICROSOFT)
TARGETS = {
    "onnx": Target("onnx", "CPUExecutionProvider", "cpu", channel_blocks=(8, 16), weight_limit=64),
    "cpu": Target("cpu", "CPUExecutionProvider", "cpu", _WITH_FUSED, channel_blocks=(8, 16), weight_limit=64),
    "cuda": Target("cuda", "CUDAExecutionProvider", "cuda", _WITH_FUSED),
    "openvino": Target("openvino", "OpenVINOExecutionProvider", "openvino", weight_limit=64),
    # WebAssembly's int8 kernel widens both operands to 16 bits and sums in 32, so no weight saturates.
    "web": Target("web", WEB, "web"),
}
