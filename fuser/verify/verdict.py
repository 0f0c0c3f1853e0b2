"""What a check of the answers found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

ELEMENTWISE = "elementwise"
"""The metric of an exact check."""


@dataclass
class OutputError:
    """The error of one output."""

    error: float
    sample: int = 0
    """Where the numbers are furthest apart, in an exact check."""
    detail: str = ""
    """The numbers that are furthest apart, if the error is over the tolerance."""


@dataclass
class Verification:
    """A verdict, as the report has it."""

    verified: bool = False
    reason: str = ""
    """Why the result is not verified."""
    provider: str = ""
    runs: int = 0
    inner_tensors: int = 0
    metric: str = ELEMENTWISE
    largest_error: float | None = None
    tolerance: float | None = None
    excused: bool = False
    """Whether the largest error leaves out elements that rounding moves as far in the original."""


@dataclass
class Verdict:
    """All that one check found. The report keeps the shorter `Verification`."""

    metric: str = ELEMENTWISE
    tolerance: float = 0.0
    mismatch: str = ""
    """How the answers differ."""
    doubt: str = ""
    """Why the inputs could not have shown a difference."""
    outputs: dict[str, OutputError] = field(default_factory=dict)
    runs: int = 0
    inner_tensors: int = 0
    runtime_bug: str = ""
    """A mismatch that the original shows too once the runtime has optimized it."""
    sensitivity: str = ""
    """A mismatch that the original shows too once its numbers change in their last bits."""
    excused: bool = False
    remarks: Sequence[str] = ()

    def record(self, output: str, error: OutputError) -> None:
        if output not in self.outputs or error.error > self.outputs[output].error:
            self.outputs[output] = error

    @property
    def notes(self) -> Iterator[str]:
        if self.runtime_bug:
            yield f"onnxruntime's own optimizations get the original wrong too: {self.runtime_bug}."
        if self.sensitivity:
            yield f"{self.sensitivity}, only where the original is as sensitive to float rounding."
        yield from self.remarks

    def verification(self, provider: str) -> Verification:
        if reason := self.mismatch or self.doubt:
            return Verification(reason=reason)
        largest = max((each.error for each in self.outputs.values()), default=0.0)
        return Verification(
            True,
            "",
            provider,
            self.runs,
            self.inner_tensors,
            self.metric,
            largest,
            self.tolerance,
            self.excused,
        )
