"""Passes, how they are found and selected, and the order in which they run."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from itertools import groupby

import onnx_ir as ir

from fuser.accuracy.calibrator import Calibrator
from fuser.errors import InputError, PassFailure, RewriteError
from fuser.graph.shapes.declarations import contain_shared_names
from fuser.options import PRECISIONS, Options
from fuser.rewriting.caches import GraphCache
from fuser.rewriting.context import Context, PassRecord
from fuser.rewriting.driver import Rewriter, Rule
from fuser.rewriting.lowering import Lowering
from fuser.targets import TARGETS

STAGES = ("simplify", "fuse", "layout", "precision", "target")
ENTRY_POINT_GROUP = "fuser.passes"
_MOST_ROUNDS = 100
_WITH_FP32_LAYERS = ("fp32", "int8", "int4")
"""The precisions in which a layer may stay in fp32 for its speed."""
_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(eq=False)
class Pass:
    """A named change to a model. `run` edits it in place and returns the number of rewrites."""

    name: str
    stage: str
    description: str
    run: Callable[[ir.Model, Context], int] = lambda model, context: 0
    targets: Sequence[str] = tuple(TARGETS)
    precisions: Sequence[str] = PRECISIONS
    """The default pipeline has the pass for these targets and precisions."""
    late: bool = False
    """In the default pipeline, wait until the other exact passes have nothing left to do."""
    lowering: Callable[[ir.Model, Context, Calibrator], Lowering] | None = None
    """Makes the pass lossy. It is called after `run`, and the engine picks among the forms it offers."""
    opset: Callable[[ir.Model, Options], int] = lambda model, options: 0
    """The oldest opset that the pass can work in. An older model is converted first."""
    skipped_with: Sequence[str] = ()
    """Other stages or passes whose `--skip` leaves this one out too."""

    def __post_init__(self) -> None:
        if self.stage not in STAGES:
            raise InputError.unknown("stage", self.stage, STAGES)
        if self.stage == "layout":  # the blocked layout exists only in the CPU provider's fp32 kernels
            self.targets = [each for each in self.targets if TARGETS[each].channel_blocks]
            self.precisions = [each for each in self.precisions if each in _WITH_FP32_LAYERS]

    @property
    def lossy(self) -> bool:
        return self.lowering is not None


def rule_pass(
    name: str,
    stage: str,
    description: str,
    rules: Sequence[Rule],
    *,
    targets: Sequence[str] = tuple(TARGETS),
    precisions: Sequence[str] = PRECISIONS,
    late: bool = False,
    skipped_with: Sequence[str] = (),
) -> Pass:
    """A pass that applies rules until none fires."""
    return Pass(
        name, stage, description, Rewriter(rules), targets, precisions, late=late, skipped_with=skipped_with
    )


@functools.cache
def installed_passes() -> dict[str, Pass]:
    """The built-in passes and those of plugins, in the order of the default pipeline."""
    found: list[Pass] = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda e: (e.name != "builtin", e.name)):
        loaded = entry.load()
        found += [loaded] if isinstance(loaded, Pass) else loaded
    return {each.name: each for each in sorted(found, key=lambda each: STAGES.index(each.stage))}


def select(wanted: Iterable[Pass | str] | None, options: Options) -> list[Pass]:
    """The passes to run: those named, or the default pipeline, without the skipped ones."""
    known = installed_passes()
    suited = [p for p in known.values() if options.target in p.targets and options.precision in p.precisions]
    default = sorted(
        suited, key=lambda each: (max(STAGES.index(each.stage), STAGES.index("layout")), each.late)
    )

    def resolve(item: Pass | str) -> list[Pass]:
        if isinstance(item, Pass):
            return [item]
        if item in STAGES:
            return [each for each in default if each.stage == item]
        if item not in known:
            raise InputError.unknown("pass", item, [*known, *STAGES])
        return [known[item]]

    chosen = default if wanted is None else [each for item in wanted for each in resolve(item)]
    for name in {*options.skip, *options.trace} - {each.name for each in chosen}:
        resolve(name)
    return [each for each in chosen if {each.name, each.stage, *each.skipped_with}.isdisjoint(options.skip)]


def run_passes(model: ir.Model, passes: Sequence[Pass], context: Context) -> None:
    """Run the passes in order.

    Each stage joins those before it in one fixed point, since its rewrites expose more of theirs. Those
    of `precision` run once, and the `target` stage starts afresh: others don't know what they write.
    """
    for kind, group in groupby(passes, lambda p: p.stage if p.stage in ("precision", "target") else "exact"):
        members = list(group)
        if kind == "precision":
            for each in members:
                _run_once(model, each, context)
            continue
        joined: list[Pass] = []
        settled: set[str] = set()
        for _, stage in groupby(members, lambda p: (p.stage, p.late)):
            joined += stage
            _run_to_fixed_point(model, joined, settled, context)
    contain_shared_names(model)


def _run_to_fixed_point(model: ir.Model, passes: list[Pass], settled: set[str], context: Context) -> None:
    """`settled` names the passes that have found nothing to do since the last change."""
    cache = None
    for _ in range(_MOST_ROUNDS):
        busy = []
        for each in passes:
            if each.name in settled:
                continue
            if isinstance(each.run, Rewriter):
                cache = cache or GraphCache(model)
            elif cache:  # a pass that edits by hand may not count all that it changes
                cache.answers.clear()
            if _run_once(model, each, context, cache):
                cache = None
                settled.clear()
                busy.append(each.name)
            else:
                settled.add(each.name)
        if not busy:
            return
    raise RewriteError(f"passes undo each other: {', '.join(busy)}")


def _run_once(model: ir.Model, each: Pass, context: Context, cache: GraphCache | None = None) -> int:
    context.progress(f"{each.stage}: {each.name}")
    context.record = record = context.records.setdefault(each.name, PassRecord(each.stage))
    record.refused.clear()  # only what is still refused at the end is worth reporting
    start = time.perf_counter()
    try:
        rewrites = (
            each.run(model, context, cache) if isinstance(each.run, Rewriter) else each.run(model, context)
        )
    except _BUGS as error:
        if each.lossy or installed_passes().get(each.name) is not each:
            raise  # the author of a pass that is handed in wants the traceback
        raise PassFailure(each.name, repr(error)) from error
    record.seconds += time.perf_counter() - start
    record.rewrites += rewrites
    return rewrites
