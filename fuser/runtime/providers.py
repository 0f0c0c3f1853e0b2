"""Runs models on a target's provider."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph.names import with_named_nodes
from fuser.graph.operators import MICROSOFT
from fuser.graph.queries import operands, walk
from fuser.options import PathLike
from fuser.runtime.accelerators import OPENVINO_CONFIG, provider_options, why_missing
from fuser.runtime.emulation import EmulatedSession, needs_emulation
from fuser.runtime.machine import installation_problem, runtime_version
from fuser.runtime.session import CPU, Session, Settings, custom_libraries
from fuser.runtime.web import LIKE_WEB, WebSession, web_version, why_no_web
from fuser.targets import TARGETS, Target
from fuser.targets.target import FIRST_RELEASES, WEB


@dataclass(frozen=True)
class Runtime:
    """Opens sessions on the target's execution provider, or on the CPU's where that is missing."""

    provider: str = CPU
    """The provider that really runs the models."""
    threads: int | None = None
    substitution: str = ""
    """If that is not the target's own provider, a sentence that says so and why."""
    target: Target = TARGETS["onnx"]
    libraries: tuple[str, ...] = ()
    """Of custom operators."""

    @classmethod
    def for_target(cls, target: Target, threads: int | None, custom_ops: Sequence[PathLike] = ()) -> Runtime:
        sentence = _substitution(target, threads)
        return cls(
            CPU if sentence else target.provider, threads, sentence, target, custom_libraries(custom_ops)
        )

    @property
    def version(self) -> str:
        """Of the onnxruntime that really runs the models."""
        return web_version(self.threads) if self.provider == WEB else runtime_version()

    def load(
        self,
        model: ir.Model | Path,
        *,
        optimized: bool = True,
        expose: Sequence[str] = (),
        timed: bool = False,
        **settings: Any,
    ) -> Session:
        """Load a model as users do, or exactly as written. `expose` names inner tensors to return too.

        A model that the CPU provider cannot load in the target's place is emulated.
        """
        try:
            return self._open(model, optimized, expose, timed, settings | {"libraries": self.libraries})
        except RunError as error:
            if "is not a registered function/op" in str(error) and self.target.provider != WEB:
                raise RunError(f"{error} (--custom-ops loads a library of operators)") from error
            raise

    def _open(
        self,
        model: ir.Model | Path,
        optimized: bool,
        expose: Sequence[str],
        timed: bool,
        settings: dict[str, Any],
    ) -> Session:
        if self.substitution and isinstance(model, ir.Model) and needs_emulation(model):
            return EmulatedSession(model, Settings(optimized=False, threads=self.threads, **settings), expose)
        if (self.provider, self.target.provider) == (CPU, WEB):
            settings["entries"] = LIKE_WEB | settings.get("entries", {})
        options = provider_options(self.provider, self.threads, timed)
        kind = WebSession if self.provider == WEB else Session
        return kind(model, Settings(self.provider, options, optimized, self.threads, **settings), expose)

    def load_in_true_half(
        self, model: ir.Model, *, optimized: bool = True, expose: Sequence[str] = ()
    ) -> Session:
        """As `load`, but half tensors round and overflow, which those of the CPU provider do not."""
        if self.provider not in (CPU, WEB) or not needs_emulation(model):
            return self.load(model, optimized=optimized, expose=expose)
        return EmulatedSession(
            model, Settings(optimized=False, threads=self.threads, libraries=self.libraries), expose
        )

    def warnings(self, model: ir.Model) -> list[str]:
        """Sentences on what the model needs, and on what will keep it from running well on the target."""
        found = [installation_problem()]
        fused = {node.op_type for node in walk(model.graph) if node.domain == MICROSOFT}
        if self.target.name == "cpu" and "FusedConv" in fused:
            found.append("Deploy it on onnxruntime 1.30 or newer: older releases get some FusedConvs wrong.")
        for op_type in sorted(fused & FIRST_RELEASES.keys()):
            found.append(f"Its {op_type} needs onnxruntime {FIRST_RELEASES[op_type]} or newer.")
        if self.target.name == "openvino":
            config = ", ".join(f"{key}={value}" for key, value in OPENVINO_CONFIG.items())
            found.append(f"Deploy it with {config}: otherwise OpenVINO may run its fp32 layers in bf16.")
        if self.substitution and self.target.provider == WEB and (lacking := self._without_kernels(model)):
            found.append(f"{WEB} will not load it: it lacks kernels for the types of {', '.join(lacking)}.")
        if counts := self.cpu_fallbacks(model):
            listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.most_common())
            if self.substitution:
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
        if self.substitution:
            return Counter(node.op_type for node in nodes if not self.target.runs(node))
        named, entries = with_named_nodes(model), {"session.record_ep_graph_assignment_info": "1"}
        try:
            on_cpu = self.load(named, entries=entries).call("nodes_on", CPU)
        except RunError:  # verification reports why
            return Counter()
        integer = {node.name for node in walk(named.graph) if _is_integer(node)}
        return Counter(op_type for name, op_type in on_cpu if name not in integer)

    def _without_kernels(self, model: ir.Model) -> list[str]:
        """The operators that the CPU provider has for a node's types, and the target has not."""
        native, nodes = TARGETS["cpu"], walk(model.graph)
        return sorted({node.op_type for node in nodes if native.runs(node) and not self.target.runs(node)})


def _substitution(target: Target, threads: int | None) -> str:
    """A sentence on why the CPU provider takes the target's place, or nothing if it need not."""
    if target.provider == WEB:
        reason, how = why_no_web(threads), "checked on the CPU provider without its layout optimizations"
    else:
        reason, how = "" if target.is_cpu else why_missing(target.provider), "evaluated on the CPU"
    return reason and f"The model was not run on {target.device}, only {how}: {reason}."


def _is_integer(node: ir.Node) -> bool:
    values = [*operands(node), *node.outputs]
    return all(value.dtype in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL) for value in values)
