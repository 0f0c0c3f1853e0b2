"""Where a model spends its time, and why."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from fuser.analysis.causes import Cause, find_causes
from fuser.analysis.remedies import add_remedies
from fuser.errors import InputError, RunError
from fuser.files import as_stored, reusing_weights
from fuser.files.sources import Source, label, load
from fuser.graph.names import with_named_nodes
from fuser.options import RUN_OPTIONS, Progress, parse_options
from fuser.reporting.report import OperatorTime
from fuser.rewriting.context import Context
from fuser.runtime import Feeds, Runtime, cpu_name, typed_for
from fuser.runtime.profiling import KernelProfile, NodeTime, kernel_profiles
from fuser.samples import Sample, Samples
from fuser.samples.selection import FEW
from fuser.targets import TARGETS


@dataclass
class Profile:
    provider: str
    cpu: str
    inputs: str
    milliseconds: float
    """The sum over the nodes, which the profiler's own work makes a little more than the latency."""
    operators: dict[str, OperatorTime]
    nodes: list[NodeTime]
    causes: list[Cause]
    notes: list[str]


@reusing_weights()
def profile(model: Source, *, progress: Progress = lambda _: None, **keywords: Any) -> Profile:
    """Time each node as onnxruntime runs it. The keywords are those in `options.RUN_OPTIONS`."""
    options = parse_options(keywords, allowed=RUN_OPTIONS)
    loaded = with_named_nodes(as_stored(original := load(model)))
    runtime = Runtime.for_target(TARGETS[options.target], options.threads, options.custom_ops)
    if options.samples is not None:
        progress("reading the samples")
    samples = Samples(loaded, options, runtime, FEW)
    progress("profiling")
    try:
        (traced,) = kernel_profiles(runtime, loaded, samples.feeds[:1])
    except RunError as error:
        where = (
            f", on {first.label}" if samples.real and isinstance(first := samples.feeds[0], Sample) else ""
        )
        raise InputError(f"{label(model)}: it does not run here{where}: {error}") from error
    causes = find_causes(loaded, traced, runtime)
    milliseconds = sum(node.milliseconds for node in traced.nodes)
    add_remedies(original, causes, milliseconds, Context(options, runtime, samples, progress))
    return Profile(
        provider=runtime.provider,
        cpu=cpu_name(),
        inputs=samples.describe(),
        milliseconds=milliseconds,
        operators=_by_operator(traced),
        nodes=traced.nodes,
        causes=causes,
        notes=list(filter(None, [runtime.substitution, samples.timing_note()])),
    )


def operator_times(runtime: Runtime, model: ir.Model, feeds: Feeds) -> dict[str, OperatorTime]:
    return _by_operator(*kernel_profiles(runtime, with_named_nodes(model), [typed_for(model, feeds)]))


def _by_operator(traced: KernelProfile) -> dict[str, OperatorTime]:
    totals: dict[str, OperatorTime] = defaultdict(OperatorTime)
    for node in traced.nodes:
        totals[node.operator].nodes += 1
        totals[node.operator].milliseconds += node.milliseconds
    return dict(sorted(totals.items(), key=lambda item: -item[1].milliseconds))
