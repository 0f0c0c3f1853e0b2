"""Why a profiled model is slow, in plain words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from fuser.analysis.detours import detours
from fuser.graph.operators import LINEAR
from fuser.graph.queries import count_denormals, operands, walk
from fuser.runtime import Runtime
from fuser.runtime.profiling import KernelProfile, NodeTime
from fuser.runtime.session import CPU
from fuser.targets import Target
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
    speedup: float | None = None
    """Of the whole model, by `optimize` with that help."""
    condition: str = ""
    """What that figure assumes."""


def find_causes(model: ir.Model, profile: KernelProfile, runtime: Runtime) -> list[Cause]:
    """The causes of slowness, the costliest first."""
    total = _time(profile.nodes)
    found = [
        cause
        for cause in structural_causes(model, profile, runtime.target)
        if cause.milliseconds is None or cause.milliseconds >= _WORTH_NAMING * total
    ]
    if not runtime.target.is_cpu:
        found += fallbacks(profile.nodes, runtime.provider)
    if casts := [node for node in profile.nodes if node.node.startswith("InsertedPrecisionFreeCast")]:
        text = "This provider computes fp16 nodes in fp32, with casts around them."
        found.append(Cause("half-casts", text, _names(casts), _time(casts)))
    if fed := [value for value in model.graph.inputs if value.is_initializer()]:
        text = f"The inputs include {counted(len(fed), 'weight')}, which onnxruntime cannot fold or pack."
        found.append(Cause("weights-as-inputs", text))
    if profile.nodes:
        found.append(largest_cost(profile.nodes, runtime.target))
    return sorted(found, key=lambda cause: -(cause.milliseconds or 0))


def largest_cost(nodes: Sequence[NodeTime], target: Target) -> Cause:
    """The operator that takes the most time. On the CPU, all float layers count as one."""
    groups = defaultdict(list)
    for node in nodes:
        groups["" if target.is_cpu and node.operator in _FLOAT_LAYERS else node.operator].append(node)
    operator, own = max(groups.items(), key=lambda group: _time(group[1]))
    if not operator:
        text = "Convolutions and matrix products in floating point take the most time."
        return Cause("arithmetic", text, _names(own), _time(own))
    text = f"{operator} takes the most time, in {counted(len(own), 'node')}."
    return Cause("operator", text, _names(own), _time(own), operator)


def structural_causes(model: ir.Model, profile: KernelProfile, target: Target) -> Iterator[Cause]:
    """The causes that show in the weights and in the loaded graph, even if the model has not run."""
    times = {node.node: node.milliseconds for node in profile.nodes}
    for operator, detour in detours(profile.graph, times, "ReorderOutput", "ReorderInput").items():
        places = counted(len(detour.culprits), "place")
        text = f"{operator} forces a change out of the convolutions' blocked layout and back, in {places}."
        yield Cause("layout", text, detour.culprits, detour.converting_ms, operator)
    for operator, detour in detours(profile.graph, times, "DequantizeLinear", "QuantizeLinear").items():
        places = counted(len(detour.culprits), "place")
        text = f"{operator} starts a float island between 8-bit nodes, in {places}."
        yield Cause("float-island", text, detour.culprits, detour.converting_ms + detour.outside_ms, operator)
    convolutions = (node for node in profile.graph.node if node.op_type in ("Conv", "FusedConv"))
    if target.channel_blocks and (plain := [node.name for node in convolutions if node.domain != _BLOCKED]):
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
