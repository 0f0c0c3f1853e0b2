"""The settings of one optimization. Each is a keyword of `optimize` and an option of the command.

`fuser --help` reads this module, so it must import nothing heavy.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from fuser.errors import InputError

type PathLike = str | os.PathLike[str]
type Metric = Callable[[Mapping[str, Any], Mapping[str, Any]], float]
"""The error of one sample, given the original's outputs and the result's, by name."""
type Progress = Callable[[str], None]
"""Receives a short line on what is being done now."""

METRICS = ("auto", "max", "cosine", "top1", "iou", "kl")
PRECISIONS = ("fp32", "fp16", "bf16", "int8", "int4")
RESIZES = ("crop", "stretch", "letterbox")

PICTURE_OPTIONS = ("mean", "std", "bgr", "resize")
SAMPLE_OPTIONS = ("samples", "max_samples", *PICTURE_OPTIONS, "tokenizer", "preprocess")
RUN_OPTIONS = ("target", "shape", "threads", "custom_ops", *SAMPLE_OPTIONS)
"""Those that say how to run a model, which `compare` and `profile` take too."""
UNPLANNED_OPTIONS = (*SAMPLE_OPTIONS, "custom_ops", "plan", "verify", "strict")
"""Those that a plan cannot set. Some of them run code."""


@dataclass(frozen=True)
class Options:
    target: str = "onnx"
    precision: str = "fp32"
    samples: PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    max_samples: int | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    resize: str | None = None
    tokenizer: PathLike | None = None
    preprocess: str | Callable[[str], Any] | None = None
    custom_ops: Sequence[PathLike] = ()
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    fix_shape: bool = False
    freeze_weights: bool | None = None
    """False is `--keep-weight-inputs`. None freezes them if an exporter has listed them all."""
    last_token: bool = False
    skip: Sequence[str] = ()
    block_ops: Sequence[str] = ()
    block_nodes: Sequence[str] = ()
    allow_ops: Sequence[str] = ()
    convert_io: bool = False
    full_range_weights: bool = False
    metric: str | Metric = "auto"
    tolerance: float | None = None
    time_limit: float = 180.0
    opset: int | None = None
    tune: bool = True
    plan: PathLike | None = None
    verify: bool = True
    strict: bool = False
    threads: int | None = None
    trace: Sequence[str] = ()

    def __post_init__(self) -> None:
        from fuser.targets import TARGETS

        if self.target not in TARGETS:
            raise InputError.unknown("target", self.target, TARGETS)
        if self.precision not in PRECISIONS:
            raise InputError.unknown("precision", self.precision, PRECISIONS)
        if isinstance(self.metric, str) and self.metric not in METRICS:
            raise InputError.unknown("metric", self.metric, METRICS)
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError("--tolerance must be a number of at least 0")
        if not self.time_limit >= 0:
            raise InputError("--time-limit must be a number of seconds")
        TARGETS[self.target].check_precision(self.precision)
        if self.target == "web":
            self.refuse(["custom_ops"], "cannot go with --target web: WebAssembly loads no shared library")
        if self.threads is not None and self.threads < 1:
            raise InputError("--threads must be at least 1")
        if self.strict and not self.verify:
            raise InputError("--strict needs verification, so it cannot go with --no-verify")
        if self.resize not in (None, *RESIZES):
            raise InputError.unknown("--resize", str(self.resize), RESIZES)
        if self.max_samples is not None and self.max_samples < 1:
            raise InputError("--max-samples must be at least 1")
        if self.std is not None and min(self.std) <= 0:
            raise InputError("--std must be above 0")
        if self.samples is None:
            self.refuse(SAMPLE_OPTIONS, "needs --samples")

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise InputError if one of these options is given."""
        for name in names:
            if getattr(self, name):
                raise InputError(f"--{name.replace('_', '-')} {reason}")

    def recorded(self) -> dict[str, Any]:
        """The settings that shape the result, for the report. A plan is replayed with them."""
        unrecorded = (*UNPLANNED_OPTIONS, "tune", "trace")
        settings = vars(self).items()
        return {name: each for name, each in settings if name not in unrecorded and not callable(each)}


_LISTS = ("skip", "trace", "block_ops", "block_nodes", "allow_ops")
_KINDS: dict[str, tuple[Any, str]] = {
    "target": (str, "a name"),
    "precision": (str, "a name"),
    "resize": (str, "a name"),
    "plan": (str | os.PathLike, "a path"),
    "tokenizer": (str | os.PathLike, "a path"),
    "preprocess": (str | Callable, "a function, or FILE.py:FUNCTION"),
    "max_samples": (Integral, "a whole number"),
    "tolerance": (Real, "a number"),
    "time_limit": (Real, "a number of seconds"),
    "opset": (Integral, "a whole number"),
    "threads": (Integral, "a whole number"),
} | {each.name: (Integral, "True or False") for each in fields(Options) if each.type in (bool, bool | None)}


def parse_options(
    keywords: Mapping[str, Any], allowed: Iterable[str] = (), defaults: Mapping[str, Any] | None = None
) -> Options:
    """None stands for an option's default. `allowed` narrows the options to those that a caller heeds."""
    known = list(allowed) or [*(each.name for each in fields(Options)), "keep_weight_inputs"]
    given = {}
    for name, value in (*(defaults or {}).items(), *keywords.items()):
        if name not in known:
            raise InputError.unknown("option", name, known)
        if value is not None:
            given[name] = _parse(name, value)
    if given.pop("keep_weight_inputs", False):
        if keywords.get("freeze_weights"):
            raise InputError("--keep-weight-inputs cannot go with --freeze-weights")
        given["freeze_weights"] = False
    return Options(**given)


def listed(items: Any) -> list[Any]:
    """A list of a list, of a single item, or of names separated by commas."""
    if isinstance(items, str):
        return [name.strip() for name in items.split(",") if name.strip()]
    return list(items) if isinstance(items, Iterable) else [items]


def _parse(name: str, value: Any) -> Any:
    if name in _LISTS:
        return tuple(str(getattr(item, "name", item)) for item in listed(value))
    if name == "shape":
        return _shapes(value)
    if name in ("mean", "std"):
        return _per_channel(name, value)
    if name == "custom_ops":
        return tuple(map(str, [value] if isinstance(value, str) else listed(value)))
    if name == "metric" and not (isinstance(value, str) or callable(value)):
        raise InputError(f"metric must be a name or a function, not {value!r}")
    if name in _KINDS and not isinstance(value, _KINDS[name][0]):
        raise InputError(f"{name} must be {_KINDS[name][1]}, not {value!r}")
    return int(value) if name in ("opset", "threads", "max_samples") else value


def _per_channel(name: str, given: Any) -> tuple[float, ...]:
    """Numbers or fractions, such as 127.5/255."""
    try:
        fractions = (str(item).partition("/") for item in listed(given))
        numbers = tuple(float(above) / float(below or 1) for above, _, below in fractions)
    except ValueError, ZeroDivisionError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(f"--{name} takes one number, or one for each channel, as in 0.5,0.5,0.5")
    if max(numbers) > 2:
        raise InputError(f"--{name} applies to pixels from 0 to 1, so write {max(numbers):g}/255")
    return numbers


def _shapes(given: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping):
        given = dict(str(item).rpartition("=")[::2] for item in listed(given))
    shapes = {}
    for name, sizes in given.items():
        spelled = sizes if isinstance(sizes, str) else "x".join(map(str, listed(sizes)))
        if not name or not re.fullmatch(r"([0-9]{1,18}(x[0-9]{1,18})*)?", spelled):
            raise InputError("--shape takes an input's name and its sizes, as in x=1x3x640x640")
        shapes[name] = tuple(map(int, re.findall("[0-9]+", spelled)))
    return shapes
