"""All that a pass may know beyond the model."""

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.accuracy.budget import Budget
from fuser.graph.queries import name_of
from fuser.options import Options, Progress
from fuser.rewriting.choices import Decisions
from fuser.runtime import Runtime
from fuser.samples import Samples
from fuser.targets import TARGETS, Target


@dataclass
class Refused:
    rule: str
    node: str
    reason: str


@dataclass
class PassRecord:
    stage: str
    rewrites: int = 0
    seconds: float = 0.0
    refused: dict[str, Refused] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Context:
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
    budget: Budget = field(init=False, repr=False, compare=False)
    blocklist: Blocklist = field(init=False, repr=False, compare=False)
    """These two exist from the first lossy pass on."""

    @property
    def target(self) -> Target:
        return TARGETS[self.options.target]

    def refused(self, rule: str, node: ir.Node, reason: str) -> None:
        if reason:
            output = name_of(node.outputs[0])
            self.record.refused[f"{rule}@{output}"] = Refused(rule, node.name or output, reason)
