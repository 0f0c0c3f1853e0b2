"""All that a pass may know beyond the model."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from fuser.errors import Refusal
from fuser.graph.queries import label, name_of
from fuser.options import Options, Progress
from fuser.rewriting.choices import Decisions
from fuser.runtime import Runtime
from fuser.samples import Samples
from fuser.targets import TARGETS, Target


@dataclass
class Refused:
    """A match that a rule gave up on."""

    rule: str
    node: str
    reason: str


@dataclass
class PassRecord:
    """What one pass did, for the report."""

    stage: str
    rewrites: int = 0
    seconds: float = 0.0
    refused: dict[str, Refused] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Context:
    """The options, the decisions and the report of one build."""

    options: Options
    runtime: Runtime
    samples: Samples
    progress: Progress
    decisions: Decisions = field(default_factory=Decisions)
    records: dict[str, PassRecord] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Sentences for the summary."""
    record: PassRecord = field(default_factory=lambda: PassRecord(""))
    """The running pass's part of the report."""
    finished: set[object] = field(default_factory=set)
    """The passes that get only one turn on a model, and have had it."""
    trace: Progress | None = None
    """Receives each attempt of a rule of a pass that `--trace` names."""

    @property
    def target(self) -> Target:
        return TARGETS[self.options.target]

    def quiet(self, decisions: Decisions) -> Context:
        """A context for a trial build, which leaves nothing in the report."""
        return Context(self.options, self.runtime, self.samples, lambda _: None, decisions)

    def attempted(self, rule: str, node: ir.Node, refusal: Refusal | None) -> None:
        """Record that a rule's pattern matched, and why it then gave up."""
        if reason := str(refusal or ""):
            self.record.refused[f"{rule}@{name_of(node.outputs[0])}"] = Refused(rule, label(node), reason)
        if self.trace and any(self.records.get(name) is self.record for name in self.options.trace):
            outcome = f"refused: {reason or _failed_condition(refusal)}" if refusal else "applied"
            self.trace(f"{rule} at {node.op_type} {label(node)}: {outcome}")


def _failed_condition(refusal: Refusal) -> str:
    frames = traceback.extract_tb(refusal.__traceback__)
    frame = next(each for each in reversed(frames) if each.name != "require")
    return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"
