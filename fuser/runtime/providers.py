"""Runs models on a target's provider."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from fuser.errors import RunError
from fuser.files import from_proto
from fuser.graph.queries import operands, walk
from fuser.runtime.accelerators import open_on, why_missing
from fuser.runtime.emulation import TwinSession, needs_twin, twin_of
from fuser.runtime.machine import installation_problem
from fuser.runtime.session import Session, open_session, session_options
from fuser.targets import TARGETS, Target

CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    provider: str = CPU
    """The provider that really runs the models."""
    threads: int | None = None
    stand_in: str = ""
    """If that is not the target's own provider, a sentence that says so and why."""
    target: Target = TARGETS["onnx"]

    @classmethod
    def for_target(cls, target: Target, threads: int | None) -> "Runtime":
        if not target.is_cpu and (reason := why_missing(target.provider)):
            sentence = f"The model was not run on {target.device}, only evaluated on the CPU: {reason}."
            return cls(CPU, threads, sentence, target)
        return cls(target.provider, threads, target=target)

    def load(
        self,
        model: ir.Model | onnx.ModelProto,
        *,
        optimized: bool = True,
        expose: Sequence[str] = (),
        configure: Callable[[Any], None] = lambda _: None,
    ) -> Session:
        """Load a model as users do, or exactly as written.

        `expose` names inner tensors to return too, and `configure` may change the SessionOptions.
        """
        if not self.target.is_cpu and isinstance(model, onnx.ModelProto):
            model = from_proto(model)
        emulated = isinstance(model, ir.Model) and bool(self.stand_in) and needs_twin(model)
        options = session_options(optimized and not emulated, self.threads)
        configure(options)
        if isinstance(model, ir.Model) and self.provider != CPU:
            return open_on(self.provider, model, options, expose)
        if isinstance(model, ir.Model) and emulated:
            return TwinSession(open_session(twin_of(model), options, [CPU], expose), model)
        return open_session(model, options, [CPU], expose)

    def load_in_true_half(self, model: ir.Model) -> Session:
        """Load a model so that its half tensors round and overflow, which the CPU provider's do not."""
        if self.provider != CPU or not needs_twin(model):
            return self.load(model)
        return TwinSession(open_session(twin_of(model), session_options(False, self.threads), [CPU]), model)

    def warnings(self, model: ir.Model) -> list[str]:
        """Sentences on what will keep the model from running well on the target."""
        found = [installation_problem()]
        if self.target.name == "cpu" and any(node.op_type == "FusedConv" for node in walk(model.graph)):
            found.append("Deploy it on onnxruntime 1.30 or newer: older releases get some FusedConvs wrong.")
        if counts := self.cpu_fallbacks(model):
            listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.most_common())
            if self.stand_in:
                found.append(f"{self.target.device} lacks kernels, so the CPU will run: {listed}.")
            else:
                found.append(f"These nodes fell back from {self.target.device} to the CPU: {listed}.")
        return list(filter(None, found))

    def cpu_fallbacks(self, model: ir.Model) -> Counter[str]:
        """The operators that the target leaves to the CPU provider: as loaded, or else by its kernel table.

        Integer nodes are left out, since onnxruntime keeps the arithmetic of shapes on the CPU on purpose.
        """
        if self.target.is_cpu:
            return Counter()
        nodes = [node for node in walk(model.graph) if not _is_integer(node)]
        if self.stand_in:
            return Counter(node.op_type for node in nodes if not self.target.runs(node))

        def record(options: Any) -> None:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")

        try:
            parts = self.load(model, configure=record).native.get_provider_graph_assignment_info()
        except RunError:  # verification reports why
            return Counter()
        integer = {node.name for node in walk(model.graph) if node.name and _is_integer(node)}
        on_cpu = (node for part in parts if part.ep_name == CPU for node in part.get_nodes())
        return Counter(node.op_type for node in on_cpu if node.name not in integer)


def _is_integer(node: ir.Node) -> bool:
    values = [*operands(node), *node.outputs]
    return all(value.dtype in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL) for value in values)
