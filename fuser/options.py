"""The settings of one optimization. Each is a keyword of `optimize` and an option of the command."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fuser.errors import InputError
from fuser.targets import TARGETS

PathLike = str | os.PathLike[str]
Metric = Callable[[Mapping[str, Any], Mapping[str, Any]], float]
"""The error of one sample, given the original's outputs and the result's, by name."""
METRICS = ("auto", "max", "cosine", "top1", "iou")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")


@dataclass(frozen=True)
class Options:
    target: str = "onnx"
    precision: str = "fp32"
    samples: PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    fix_shape: bool = False
    freeze_weights: bool = False
    skip: Sequence[str] = ()
    block_ops: Sequence[str] = ()
    block_nodes: Sequence[str] = ()
    allow_ops: Sequence[str] = ()
    convert_io: bool = False
    full_range_weights: bool = False
    metric: str | Metric = "auto"
    tolerance: float | None = None
    opset: int | None = None
    tune: bool = True
    plan: PathLike | None = None
    verify: bool = True
    strict: bool = False
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise InputError.unknown("target", self.target, TARGETS)
        if self.precision not in PRECISIONS:
            raise InputError.unknown("precision", self.precision, PRECISIONS)
        if isinstance(self.metric, str) and self.metric not in METRICS:
            raise InputError.unknown("metric", self.metric, METRICS)
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError("--tolerance must be a number of at least 0")
        TARGETS[self.target].check_precision(self.precision)
        if self.threads is not None and self.threads < 1:
            raise InputError("--threads must be at least 1")
        if self.strict and not self.verify:
            raise InputError("--strict needs verification, so it cannot go with --no-verify")

    def recorded(self) -> dict[str, Any]:
        """The settings that shape the result, for the report. A plan is replayed with them."""
        unrecorded = ("samples", "tune", "plan", "verify", "strict")
        settings = vars(self).items()
        return {name: each for name, each in settings if name not in unrecorded and not callable(each)}
