"""Times the sites of a lossy pass, from onnxruntime's profile of the graph as it has optimized it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import mean

import onnx
import onnx_ir as ir

from fuser.graph.queries import label, name_of
from fuser.rewriting.context import Context
from fuser.rewriting.lowering import Lowering, Selection, Site
from fuser.runtime import timing
from fuser.runtime.profiling import KernelProfile, kernel_profiles
from fuser.tuning.cost_model import CostModel, Option

type Trial = Callable[[Selection], tuple[ir.Model, Mapping[str, str]]]
"""Lowers a copy of the model roughly. Gives it with the site of each new node."""

_PROFILER = 0.0025
"""Milliseconds that profiling adds to each kernel."""
_CONVERSION_CALL = 0.002
_CONVERSION_ELEMENTS = (0.6e-6, 0.1e-6, 0.25e-6)
"""Guesses at the milliseconds that converting an element takes. The last is the usual one."""
_TIMING_SECONDS = 1.0


def time_sites(
    model: ir.Model, lowering: Lowering, trial: Trial, context: Context
) -> tuple[CostModel, dict[str, float]]:
    """Profile the model in fp32, then with every site in its first form, its second, and so on.

    All inputs count alike. Also returns the fp32 milliseconds of each site and kept node on the first input.
    """
    context.progress("timing each layer in each form")
    owners = _by_names((node, site.name) for site in lowering.sites for node in site.nodes)
    before = _profile(model, owners, lowering, context)
    totals = [sum(each.values()) or 1 for each in before]
    gains: dict[Option, float] = {}
    for rank in range(max(len(site.forms) for site in lowering.sites)):
        selection = {site.name: list(site.forms)[min(rank, len(site.forms) - 1)] for site in lowering.sites}
        after = _profile(*trial(selection), lowering, context)
        for name, form in selection.items():
            gains.setdefault(
                (name, form),
                mean((b[name] - a[name]) / total for b, a, total in zip(before, after, totals, strict=True)),
            )
    guesses = [
        CostModel.timed(lowering, gains, _CONVERSION_CALL / totals[0], each / totals[0])
        for each in _CONVERSION_ELEMENTS
    ]
    return _most_apt(guesses, trial, context), dict(before[0])


def _by_names(owners: Iterable[tuple[ir.Node, str]]) -> dict[str, str]:
    """Each node's owner, by the two names that its kernel may be called after."""
    return {name: owner for node, owner in owners for name in (node.name, name_of(node.outputs[0])) if name}


def _most_apt(guesses: Sequence[CostModel], trial: Trial, context: Context) -> CostModel:
    """The cost model whose best selection is the fastest on the whole model."""
    leader = guesses[-1]
    for rival in guesses[:-1]:
        if rival.best() != leader.best():
            context.progress("timing the cost of conversions")
            old, new = [trial(each.best())[0] for each in (leader, rival)]
            if timing.compare(context.runtime, old, new, context.samples.for_timing, _TIMING_SECONDS).faster:
                leader = rival
    return leader


def _profile(
    model: ir.Model, owners: Mapping[str, str], lowering: Lowering, context: Context
) -> list[Counter[str]]:
    return [
        _by_site(each, owners, lowering)
        for each in kernel_profiles(context.runtime, model, context.samples.for_timing)
    ]


def _by_site(found: KernelProfile, owners: Mapping[str, str], lowering: Lowering) -> Counter[str]:
    times = {each.node: max(each.milliseconds - _PROFILER, 0) for each in found.nodes}
    sites = {site.name: site for site in lowering.sites}
    kept = _by_names((node, label(node)) for node in lowering.kept)
    writers = {reader: link.writer for link in lowering.links for reader in link.readers}
    readers = {link.writer: link.readers[0] for link in lowering.links if link.readers}
    spent: dict[str, float] = defaultdict(float)
    sources: dict[str, Site | None] = {}
    reorders: dict[str, float] = {}
    for node in _kernels(found.graph):
        site, time = sites.get(_owner(node, owners)), times.get(node.name, 0)
        before = sources.get(node.input[0]) if node.input else None
        # An operator that cannot stay in the blocked layout pays for leaving it and for coming back.
        if node.op_type == "ReorderOutput":
            reorders[node.output[0]], sources[node.output[0]] = time, before
            continue
        if node.op_type == "ReorderInput":
            site = before
        elif site is None and before and node.op_type.endswith("Gelu"):  # a fused activation keeps no name
            site = readers.get(before) if before.layers else before
        elif site and not site.layers and node.op_type in ("Conv", "FusedConv") and writers.get(site):
            site = writers[site] if writers[site].layers else site  # type: ignore[union-attr]
        owner = site.name if site else _owner(node, kept) or node.name
        spent[owner] += time + sum(reorders.pop(name, 0) for name in node.input)
        sources[node.output[0]] = site
    return Counter(spent)


def _kernels(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        for attribute in node.attribute:
            yield from _kernels(attribute.g)
        yield node


def _owner(node: onnx.NodeProto, owners: Mapping[str, str]) -> str:
    """onnxruntime names a kernel after a node or a tensor that it replaces, with some suffix."""
    if node.op_type == "Transpose" and node.name not in owners:
        return ""
    name = node.name
    stems = [name[:end] for end in range(len(name), 0, -1) if end == len(name) or name[end] in "_/"]
    is_conversion = node.op_type.endswith("uantizeLinear")
    return next(
        (owners[each] for each in ([name] if is_conversion else (*stems, *node.output)) if each in owners), ""
    )
