"""All that a pass may know beyond the model."""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from fuser.accuracy import Blocklist, Budget
from fuser.graph.queries import name_of
from fuser.options import Options
from fuser.reporting.report import PassRecord, Refused
from fuser.rewriting.choices import Decisions
from fuser.runtime import Runtime
from fuser.samples import Samples
from fuser.targets import TARGETS, Target

Progress = Callable[[str], None]
"""Receives a short line on what is being done now."""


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
