"""What an optimization did, as plain data. Its JSON form is also the plan that `--plan` replays."""

from dataclasses import dataclass, field
from typing import Any

from fuser.rewriting.choices import Decision
from fuser.rewriting.context import PassRecord
from fuser.runtime.timing import Latency
from fuser.text import to_json
from fuser.verify.verdict import Verification

FORMAT_VERSION = 2


@dataclass
class ModelSize:
    nodes: int = 0
    bytes: int = 0


@dataclass
class OperatorTime:
    nodes: int = 0
    milliseconds: float = 0.0


@dataclass
class TradeOff:
    """One point on the curve of speed against accuracy."""

    layers: int
    error: float
    tolerance: float
    """The `--tolerance` that would admit it."""
    speedup: float | None
    """Over the original, if it was timed."""


@dataclass
class Advice:
    """An option that was not given, and would gain."""

    option: str
    speedup: float
    """Over this result, as timed on a draft."""
    condition: str
    """When the option may be used."""


@dataclass
class Report:
    format_version: int = FORMAT_VERSION
    model: str = ""
    fingerprint: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    cpu: str = ""
    onnxruntime: str = ""
    inputs: str = ""
    before: ModelSize = field(default_factory=ModelSize)
    after: ModelSize = field(default_factory=ModelSize)
    passes: dict[str, PassRecord] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Passes that were wrong or cost time, with the reason."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    verification: Verification = field(default_factory=Verification)
    latency: Latency | None = None
    other_latencies: dict[str, Latency] = field(default_factory=dict)
    """By the sizes of the inputs, for those that were timed besides the first."""
    trade: list[TradeOff] = field(default_factory=list)
    """The result, and then ever faster selections that the budget refused."""
    advice: list[Advice] = field(default_factory=list)
    operators_before: dict[str, OperatorTime] = field(default_factory=dict)
    operators_after: dict[str, OperatorTime] = field(default_factory=dict)
    """Profiled only when a page is asked for."""
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        return to_json(self)
