"""What an optimization did, as plain data. Its JSON form is also the plan that `--plan` replays."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fuser.errors import InputError
from fuser.text import to_json

FORMAT_VERSION = 1


@dataclass
class Decision:
    chosen: Any
    default: Any
    milliseconds: dict[str, float] = field(default_factory=dict)
    """The time of the region around the choice, for each option that was timed."""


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
class Size:
    nodes: int = 0
    bytes: int = 0


@dataclass
class Verification:
    verified: bool = False
    reason: str = ""
    """Why the result is not verified."""
    provider: str = ""
    runs: int = 0
    inner_tensors: int = 0
    metric: str = "max"
    largest_error: float | None = None
    tolerance: float | None = None


@dataclass
class Latency:
    before_ms: float
    after_ms: float
    speedup: float
    """The median of paired ratios, which is steadier than the ratio of the two medians."""


@dataclass
class OperatorTime:
    nodes: int = 0
    milliseconds: float = 0.0


@dataclass
class Report:
    format_version: int = FORMAT_VERSION
    model: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    cpu: str = ""
    onnxruntime: str = ""
    inputs: str = ""
    before: Size = field(default_factory=Size)
    after: Size = field(default_factory=Size)
    passes: dict[str, PassRecord] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Passes that were wrong or cost time, with the reason."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    verification: Verification = field(default_factory=Verification)
    latency: Latency | None = None
    operators_before: dict[str, OperatorTime] = field(default_factory=dict)
    operators_after: dict[str, OperatorTime] = field(default_factory=dict)
    """Profiled only when a page is asked for."""
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        return to_json(self)


@dataclass
class Plan:
    """The part of a report that decides the result."""

    decisions: dict[str, Decision]
    left_out: dict[str, str]
    options: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Plan":
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path}: this plan was written by a newer fuser")
            decisions = {key: Decision(**decision) for key, decision in stored["decisions"].items()}
            return cls(decisions, dict(stored["left_out"]), dict(stored["options"]))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: not a JSON report of fuser ({error})") from error
