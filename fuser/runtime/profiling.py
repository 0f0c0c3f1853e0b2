"""Where a run spends its time, by onnxruntime's own profiler."""

import json
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnx_ir as ir

from fuser.errors import RunError
from fuser.runtime.providers import Runtime
from fuser.runtime.session import CPU, Feeds, Session
from fuser.targets.target import WEB

_WARM_UP_RUNS, _FEWEST_RUNS, _MOST_RUNS = 2, 5, 17
_SECONDS = 1.0
_KERNEL = "_kernel_time"


@dataclass(frozen=True)
class NodeTime:
    node: str
    operator: str
    provider: str
    milliseconds: float


@dataclass(frozen=True)
class KernelProfile:
    """A profile of a model on one input."""

    nodes: list[NodeTime]
    """The nodes that really ran, after the runtime's own optimizations, slowest first."""
    graph: onnx.GraphProto
    """How they are connected. Empty on an accelerator, since its provider may compile the graph away."""


def kernel_profiles(runtime: Runtime, model: ir.Model, inputs: Sequence[Feeds]) -> list[KernelProfile]:
    """A profile for each input."""
    with TemporaryDirectory(prefix="fuser-") as scratch:
        session, graph = _load(runtime, model, Path(scratch), profiled=True)
        counts = []
        for feeds in inputs:
            deadline, count = time.perf_counter() + _SECONDS / len(inputs), 0
            while count < _FEWEST_RUNS or (count < _MOST_RUNS and time.perf_counter() < deadline):
                Session.time_in_turns([(session, feeds)], 1)
                count += 1
            counts.append(count)
        try:
            events = json.loads(session.end_profiling(), strict=False)
        except ValueError as error:
            raise RunError("this onnxruntime cannot profile a node with a quote in its name") from error
    runs = [
        slice(end - count + _WARM_UP_RUNS, end) for count, end in zip(counts, accumulate(counts), strict=True)
    ]
    spent = _microseconds(events)
    times = (
        [NodeTime(*key, max(0, median(each[at])) / 1000) for key, each in spent.items() if any(each[at])]
        for at in runs
    )
    return [KernelProfile(sorted(each, key=lambda node: -node.milliseconds), graph) for each in times]


def loaded_graph(runtime: Runtime, model: ir.Model) -> onnx.GraphProto:
    """`KernelProfile.graph`, without running anything."""
    with TemporaryDirectory(prefix="fuser-") as scratch:
        return _load(runtime, model, Path(scratch), profiled=False)[1]


def _load(
    runtime: Runtime, model: ir.Model, scratch: Path, profiled: bool
) -> tuple[Session, onnx.GraphProto]:
    loaded = scratch / "loaded.onnx"
    attributes = {"enable_profiling": profiled, "profile_file_prefix": str(scratch / "profile")}
    entries = {"session.optimized_model_external_initializers_file_name": "loaded.data"}
    if runtime.provider == CPU:
        attributes["optimized_model_filepath"] = str(loaded)
    session = runtime.load(model, timed=True, attributes=attributes, entries=entries)
    if runtime.provider == WEB:
        # It cannot write files, but optimizes and names nodes as the CPU provider does.
        return session, loaded_graph(replace(runtime, provider=CPU), model)
    if not loaded.exists():
        return session, onnx.GraphProto()
    return session, onnx.load(loaded, load_external_data=False).graph


def _microseconds(events: list[dict[str, Any]]) -> dict[tuple[str, str, str], list[int]]:
    """Each node's time in each run. An `If` or `Loop` is not charged for the nodes inside it."""
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
    kernels = [event for event in events if event["cat"] == "Node" and event["name"].endswith(_KERNEL)]
    spent: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0] * len(starts))
    enclosing: list[tuple[int, list[int]]] = []
    for event in sorted(kernels, key=lambda event: (event["ts"], -event["dur"])):
        run, details = bisect_right(starts, event["ts"]) - 1, event["args"]
        runs = spent[event["name"].removesuffix(_KERNEL), details["op_name"], details["provider"]]
        runs[run] += event["dur"]
        while enclosing and enclosing[-1][0] <= event["ts"]:
            enclosing.pop()
        if enclosing:
            enclosing[-1][1][run] -= event["dur"]
        if details["op_name"] in ("If", "Loop", "Scan"):
            enclosing.append((event["ts"] + event["dur"], runs))
    return spent
