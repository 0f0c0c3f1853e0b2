"""Rules, and the work list that applies them until none fires."""

import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import Refusal, RewriteError, require
from fuser.graph.queries import defined_values, graphs, is_used, name_of, walk
from fuser.graph.shapes import infer_model
from fuser.graph.shapes.inference import guards_shape_conflict
from fuser.rewriting.caches import GraphCache, caching_in
from fuser.rewriting.commit import Replacements, check, commit, require_exclusive
from fuser.rewriting.context import Context
from fuser.rewriting.patch import Patch
from fuser.rewriting.pattern import Match, Op

Replacement = Value | Sequence[Value] | Mapping[Value, Value]
type Rewrite = Callable[..., Replacement]
_REWRITES_PER_NODE = 20  # far more than any terminating set of rules needs


@dataclass(frozen=True)
class Rule:
    """A pattern, and the function that builds its replacement."""

    pattern: Op | None
    rewrite: Rewrite
    parameters: tuple[str, ...]
    where: Callable[[Node], bool] | None = None

    @property
    def name(self) -> str:
        return self.rewrite.__name__


def rule(pattern: Op | None, *, where: Callable[[Node], bool] | None = None) -> Callable[[Rewrite], Rule]:
    """Make a rule of a function that takes a `Patch` and, by name, what the pattern binds.

    It returns the root's new output, a list if the root has several, or a dict from any old values of the
    root's graph to new ones. It gives up through `require`. With no pattern it is tried on every node.
    `where` is a quick test of the root, made before anything else.
    """
    return lambda rewrite: Rule(pattern, rewrite, tuple(inspect.signature(rewrite).parameters)[1:], where)


class Rewriter:
    """Applies a set of rules to a model and its subgraphs, and returns the number of rewrites."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._everywhere = [each for each in rules if each.pattern is None]
        self._by_root: dict[str, list[Rule]] = defaultdict(self._everywhere.copy)
        for each in rules:
            for op_type in each.pattern.op_types if each.pattern else ():
                self._by_root[op_type].append(each)

    def __call__(self, model: ir.Model, context: Context, cache: GraphCache | None = None) -> int:
        cache = cache or GraphCache(model)
        with caching_in(cache.answers):
            return self._apply(model, context, cache)

    def _apply(self, model: ir.Model, context: Context, cache: GraphCache) -> int:
        limit = _REWRITES_PER_NODE * (len(cache.nodes) + 10)
        pending = deque(cache.nodes if self._everywhere else cache.of_types(self._by_root))
        count, out_of_order, shapes_changed = 0, False, False
        while pending:
            node = pending.popleft()
            if node.graph is None or (found := self._first_patch(node, model, context)) is None:
                continue
            patch, replacements = found
            count += 1
            if count > limit:
                patch.discard()
                raise RewriteError(f"rules undo each other: {patch.rule} keeps firing")
            out_of_order |= any(old.producer() is not node for old in replacements)
            result = commit(patch, replacements)
            cache.answers.clear()
            pending.extendleft(reversed(result.touched))
            shapes_changed |= result.shapes_changed
        if out_of_order:
            model.graph.sort()
        if shapes_changed:
            infer_model(model)
        return count

    def _first_patch(
        self, node: Node, model: ir.Model, context: Context
    ) -> tuple[Patch, Replacements] | None:
        if guards_shape_conflict(model, node):
            return None
        start = Match(node)
        for each in self._by_root.get(node.op_type, self._everywhere):
            if each.where is not None and not each.where(node):
                continue
            for match in each.pattern.matches(node, start) if each.pattern else [start]:
                patch = Patch(model, context, match, each.name)
                try:
                    if match.inner:
                        require_exclusive(match.inner, [node])
                    result = each.rewrite(patch, *map(match.argument, each.parameters))
                    replacements = _as_replacements(node, result)
                    check(patch, replacements)
                    context.attempted(each.name, node, None)
                    return patch, replacements
                except Refusal as refusal:
                    patch.discard()
                    context.attempted(each.name, node, refusal)
        return None


def _as_replacements(root: Node, result: Replacement) -> Replacements:
    if isinstance(result, Mapping):
        return {old: new for old, new in result.items() if old is not new and is_used(old)}
    values = [result] if isinstance(result, Value) else result
    require(not any(map(is_used, root.outputs[len(values) :])), "another of its outputs is in use")
    return {old: new for old, new in zip(root.outputs, values, strict=False) if is_used(old)}


def rewrite_once(
    model: ir.Model,
    context: Context,
    rewrites: Mapping[str, Callable[[Patch, Mapping[str, Value]], Replacement]],
) -> set[str]:
    """Apply each rewrite at the node that computes the tensor of that name, in the graph's order.

    It receives a patch and the model's tensors by name, so it can be planned on one copy and applied to any.
    Returns the names whose rewrite was not applied.
    """
    left = set(rewrites)
    tensors = {name_of(value): value for graph in graphs(model.graph) for value in defined_values(graph)}
    for node in list(walk(model.graph)):
        name = next((name for name in map(name_of, node.outputs) if name in rewrites), None)
        if name is None or node.graph is None or guards_shape_conflict(model, node):
            continue
        patch = Patch(model, context, Match(node), "lowering")
        try:
            check(patch, replacements := _as_replacements(node, rewrites[name](patch, tensors)))
        except Refusal:
            patch.discard()
            continue
        tensors |= {name_of(old): new for old, new in replacements.items()}
        commit(patch, replacements)
        left.remove(name)
    return left
