"""Checks a finished patch and writes it into the graph."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from onnx_ir import Node, Value

from fuser.errors import require
from fuser.files.weights import offload
from fuser.graph.editing import copy_annotations, inherit, remove_unused
from fuser.graph.operators import attribute_key
from fuser.graph.queries import (
    constant,
    dims,
    is_constant,
    is_private,
    is_used,
)
from fuser.graph.shapes import inherit_facts, propagate
from fuser.graph.shapes.declarations import may_be_declared_wrongly
from fuser.rewriting.patch import Patch

type Replacements = Mapping[Value, Value]


def require_exclusive(inner: Iterable[Node], replaced: Iterable[Node | None]) -> None:
    """Refuse unless the inner nodes die with the replaced ones: their work would be done twice."""
    inner = set(inner).difference(replaced := set(replaced))
    dying = inner | replaced
    for value in (value for node in inner for value in node.outputs):
        require(is_private(value, dying), "an inner value is needed elsewhere")


def check(patch: Patch, replacements: Replacements) -> None:
    """Refuse a patch that changes nothing, changes a type or shape, or leaves its inner nodes alive."""
    require(not all(_is_same(old, new, patch) for old, new in replacements.items()))
    for old, new in replacements.items():
        require(old.graph is patch.root.graph, "it spans two graphs")
        require(None in (old.type, new.type) or old.type == new.type, "the type would change")
        before, after = dims(old), dims(new)
        if before is not None and after is not None:
            pairs = zip(before, after, strict=False)
            clash = any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in pairs)
            require(len(before) == len(after) and not clash, "the shape would change")
    require_exclusive(patch.taken, [old.producer() for old in replacements])


class CommitResult(NamedTuple):
    touched: list[Node]
    """The nodes at which rules may now match."""
    shapes_changed: bool
    """Whether inferring the whole model afresh may show more sizes to be equal."""


def commit(patch: Patch, replacements: Replacements) -> CommitResult:
    """Apply a checked patch."""
    renamed = any(dims(old) != dims(new) for old, new in replacements.items())
    graph = patch.root.graph
    assert graph is not None
    made = {*patch.constants, *(value for node in patch.nodes for value in node.outputs)}
    plan = {old: _output_for(old, new, made, patch) for old, new in replacements.items()}
    users = [user for old in plan for user in old.consumers()]
    patch.connect()
    graph.insert_before(patch.root, patch.nodes)
    for old, (new, inherits) in plan.items():
        if inherits:
            _inherit(old, new)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    for value in patch.constants:
        if is_used(value) and value.const_value is not None:
            value.const_value.name = value.name
            value.const_value = offload(value.const_value)
            graph.register_initializer(value)
    for node in patch.nodes:
        patch.model.opset_imports.setdefault(node.domain, node.version or 1)
    feeders = remove_unused([*(old.producer() for old in plan), *patch.nodes])
    learnt = propagate(user for user in users if user.graph is not None)
    touched = dict.fromkeys(node for node in (*patch.nodes, *users, *feeders) if node.graph is not None)
    return CommitResult(list(touched), renamed or learnt)


def _output_for(old: Value, new: Value, made: set[Value], patch: Patch) -> tuple[Value, bool]:
    """The value that takes `old`'s place, and whether it takes its name too."""
    if new in made and not (old.is_graph_output() and new.producer() is None and _is_nested(old, patch)):
        made.remove(new)
        return new, True
    if not old.is_graph_output():
        return new, False
    return patch.op("Identity", new) if new.producer() is None or _needs_identity(old, new) else new, True


def _needs_identity(old: Value, new: Value) -> bool:
    """Whether a graph output can only get an existing value's numbers through an Identity node."""
    source = new.producer()
    foreign = new.graph is not None and (source is None or source.graph is not old.graph)
    if not old.is_graph_output() or foreign or new.is_graph_output():
        return old.is_graph_output()
    return not is_private(new, [old.producer()]) and may_be_declared_wrongly(old)


def _is_nested(value: Value, patch: Patch) -> bool:
    return value.graph is not patch.model.graph


def _inherit(old: Value, new: Value) -> None:
    source, target = old.producer(), new.producer()
    if source is not None and target is not None and target.name == new.name:
        target.name = source.name if old.index() == 0 else target.name
        copy_annotations(target, source)
    inherit(new, old)
    inherit_facts(new, old)


def _is_same(old: Value | None, new: Value | None, patch: Patch) -> bool:
    """Whether the patch only spells out again what the graph has. Canonical forms rely on this to stop."""
    if old is new or old is None or new is None:
        return old is new
    before, after = old.producer(), new.producer()
    if before is patch.root and before.op_type == "Identity" and _needs_identity(old, new):
        return before.inputs[0] is new
    if new in patch.constants:
        if before is patch.root or not is_constant(old) or (old.type, dims(old)) != (new.type, dims(new)):
            return False
        a, b = constant(old), constant(new)
        return a is not None and b is not None and np.array_equal(a, b)
    return (
        before is not None
        and after is not None
        and after.graph is None
        and (before.op_identifier(), old.index()) == (after.op_identifier(), new.index())
        and attribute_key(before) == attribute_key(after)
        and len(before.inputs) == len(after.inputs)
        and all(_is_same(a, b, patch) for a, b in zip(before.inputs, after.inputs, strict=True))
    )
