"""Why a profiled model is slow, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from fuser.accuracy.precisions import precisions_of
from fuser.analysis.detours import detours
from fuser.graph.operators import LINEAR
from fuser.graph.queries import count_denormals, operands, walk
from fuser.runtime.profiling import KernelProfile, NodeTime
from fuser.runtime.session import CPU
from fuser.text import counted

_BLOCKED = "com.microsoft.nchwc"
_FLOAT_LAYERS = ("Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul")
_WORTH_NAMING = 0.01  # of the whole time


@dataclass
class Cause:
    """One reason why a model is slow, with what would help."""

    kind: str
    text: str
    nodes: list[str] = field(default_factory=list)
    milliseconds: float | None = None
    """What it costs, where a profile can tell."""
    operator: str = ""
    """The operator at fault, if there is one."""
    passes: list[str] = field(default_factory=list)
    """The passes that remove some of it."""
    option: str = ""
    """The option of `optimize` that would help."""


def find_causes(model: ir.Model, profile: KernelProfile, provider: str) -> list[Cause]:
    """The causes of slowness, the costliest first."""
    total = _time(profile.nodes)
    found = [
        cause
        for cause in structural_causes(model, profile)
        if cause.kind != "layout" or (cause.milliseconds or 0) >= _WORTH_NAMING * total
    ]
    found += fallbacks(profile.nodes, provider)
    if casts := [node for node in profile.nodes if node.node.startswith("InsertedPrecisionFreeCast")]:
        text = "This provider computes fp16 nodes in fp32, with casts around them. Run the fp32 model here."
        found.append(Cause("half-casts", text, _names(casts), _time(casts)))
    if fed := [value for value in model.graph.inputs if value.is_initializer()]:
        text = f"The inputs include {counted(len(fed), 'weight')}, which onnxruntime cannot fold or pack."
        found.append(Cause("weights-as-inputs", text, option="--freeze-weights"))
    layers = [node for node in profile.nodes if node.operator in _FLOAT_LAYERS]
    if provider == CPU and _time(layers) > total / 2 and not precisions_of(model):
        text = f"Convolutions and matrix products in fp32 take {_time(layers) / total:.0%} of the time."
        found.append(Cause("arithmetic", text, option="--precision int8"))
    return sorted(found, key=lambda cause: -(cause.milliseconds or 0))


def structural_causes(model: ir.Model, profile: KernelProfile) -> Iterator[Cause]:
    """The causes that show in the weights and in the loaded graph, even if the model has not run."""
    times = {node.node: node.milliseconds for node in profile.nodes}
    for operator, detour in detours(profile.graph, times, "ReorderOutput", "ReorderInput").items():
        places = counted(len(detour.culprits), "place")
        text = f"{operator} forces a change out of the convolutions' blocked layout and back, in {places}."
        yield Cause("layout", text, detour.culprits, detour.converting_ms, operator)
    for operator, detour in detours(profile.graph, times, "DequantizeLinear", "QuantizeLinear").items():
        places = counted(len(detour.culprits), "place")
        text = f"{operator} starts a float island between 8-bit nodes, in {places}."
        cost, option = detour.converting_ms + detour.outside_ms, "--precision int8, on the fp32 original"
        yield Cause("float-island", text, detour.culprits, cost, operator, option=option)
    convolutions = (node for node in profile.graph.node if node.op_type in ("Conv", "FusedConv"))
    if plain := [node.name for node in convolutions if node.domain != _BLOCKED]:
        text = f"The blocked layout, with the fastest kernels, misses {counted(len(plain), 'convolution')}."
        yield Cause("layout", text, plain, sum(times.get(name, 0) for name in plain))
    counts = {
        node.name or "": found
        for node in walk(model.graph)
        if node.op_type in LINEAR and (found := sum(map(_denormals, operands(node))))
    }
    if counts:
        text = f"{counted(sum(counts.values()), 'denormal weight')} in {counted(len(counts), 'layer')}"
        yield Cause("denormals", f"{text}: many Intel CPUs multiply these very slowly.", list(counts))


def fallbacks(nodes: Sequence[NodeTime], provider: str) -> Iterator[Cause]:
    if provider != CPU and (fallen := [node for node in nodes if node.provider == CPU]):
        operators = ", ".join(sorted({node.operator for node in fallen}))
        text = f"{provider} left {counted(len(fallen), 'node')} to the CPU: {operators}."
        copies = [node for node in nodes if node.operator.startswith("Memcpy")]
        yield Cause("cpu-fallback", text, _names(fallen), _time(fallen + copies))


def _denormals(value: ir.Value) -> int:
    tensor = ir.convenience.get_const_tensor(value)
    return count_denormals(tensor) if tensor is not None and tensor.dtype == ir.DataType.FLOAT else 0


def _names(nodes: Sequence[NodeTime]) -> list[str]:
    return [node.node for node in nodes]


def _time(nodes: Sequence[NodeTime]) -> float:
    return sum(node.milliseconds for node in nodes)
