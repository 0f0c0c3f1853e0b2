"""Where two models start to disagree. Tensors are paired by their numbers, since names may differ or lie."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from fuser.graph.operators import is_random
from fuser.graph.queries import Array, name_of, operands, subgraphs
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture
from fuser.verify.elements import Answer

_GLANCE = 64  # numbers of a tensor that rule out most pairings
_FLAT = 1e-3


@dataclass
class Divergence:
    """The first tensor at which two models disagree."""

    tensor: str
    """In the second model, like the node and its operator."""
    node: str
    operator: str
    counterpart: str | None
    """The tensor of the first model that it should equal, if one could be told."""
    error: float | None


class Snapshot:
    """Every tensor of a model's main graph that depends on the inputs, in one run."""

    def __init__(self, model: ir.Model, runtime: Runtime, feeds: Feeds) -> None:
        self.outputs = {name_of(value): value for value in model.graph.outputs}
        varying = dict.fromkeys(model.graph.inputs)
        for node in model.graph:
            if subgraphs(node) or is_random(node) or any(value in varying for value in operands(node)):
                varying |= dict.fromkeys(value for value in node.outputs if value.name)
        found = Capture(runtime, model, (name_of(v) for v in varying if v.producer()), true_half=True).run(
            feeds
        )
        self.varying = varying
        self.arrays: dict[ir.Value, Array] = {
            value: array for value in varying if isinstance(array := found.get(name_of(value)), np.ndarray)
        }
        self._by_shape: dict[tuple[int, ...], list[Array]] = defaultdict(list)
        for array in self.arrays.values():
            self._by_shape[array.shape].append(array)

    def holds(self, wanted: Array, tolerance: float) -> bool:
        """Whether any tensor here has these numbers."""
        step = wanted.size // _GLANCE + 1
        for array in self._by_shape[wanted.shape]:
            if array.dtype.kind == wanted.dtype.kind == "f" and wanted.size > _GLANCE:
                glance = np.nan_to_num([wanted.flat[::step], array.flat[::step]]).astype(np.float64)
                if np.abs(glance[0] - glance[1]).max() > np.abs(glance).max() / 2 + _FLAT:
                    continue
            if _difference(wanted, array) <= tolerance:
                return True
        return False

    def unmatched(self, starts: Iterable[ir.Value], other: Snapshot, tolerance: float) -> list[ir.Value]:
        """Back from `starts`, in the graph's order, all that the other model does not also compute."""
        found = set(starts)
        pending, seen = list(found), set(found)
        while pending:
            node = pending.pop().producer()
            for value in operands(node) if node else ():
                if value not in seen and value in self.varying and value.producer():
                    seen.add(value)
                    array = self.arrays.get(value)
                    if array is None or is_saturated(array) or not other.holds(array, tolerance):
                        found.add(value)
                        pending.append(value)
        return [value for value in self.arrays if value in found]


def is_saturated(output: object) -> bool:
    """Whether it is 0 or 1 throughout, or nearly: then it would look the same after most errors before it."""
    if not isinstance(output, np.ndarray) or output.dtype.kind != "f" or not output.size:
        return False
    return bool(np.all((np.abs(output) < _FLAT) | (np.abs(output - 1) < _FLAT)))


def behind_saturation(a: Snapshot, b: Snapshot, output: str, tolerance: float) -> bool:
    """Whether the models differ just before the operators, common to both, that saturate an output."""
    first, second = a.outputs[output], b.outputs[output]
    while is_saturated(a.arrays.get(first)):
        ours, theirs = first.producer(), second.producer()
        if ours is None or theirs is None or ours.op_type != theirs.op_type:
            return False
        fed = [v for v in operands(ours) if v in a.arrays], [v for v in operands(theirs) if v in b.arrays]
        if not len(fed[0]) == len(fed[1]) == 1:
            return False
        (first,), (second,) = fed
        if a.arrays[first].shape != b.arrays[second].shape:
            return False
    return first is not a.outputs[output] and _difference(a.arrays[first], b.arrays[second]) > tolerance


def first_divergence(a: Snapshot, b: Snapshot, outputs: list[str], tolerance: float) -> Divergence | None:
    """The first tensor of `b`, on the way to these outputs, that differs from its counterpart in `a`.

    The counterpart has the same name, or else comes first from the same operator in the same shape.
    """
    ours = a.unmatched((a.outputs[name] for name in outputs), b, tolerance)
    theirs = b.unmatched((b.outputs[name] for name in outputs), a, tolerance)
    theirs = [value for value in theirs if value.name in outputs or not a.holds(b.arrays[value], tolerance)]
    named = {(value.name, a.arrays[value].shape): value for value in ours}
    alike = {(_operator(value), a.arrays[value].shape): value for value in reversed(ours)}
    for value in theirs:
        shape = b.arrays[value].shape
        if counterpart := named.get((value.name, shape)) or alike.get((_operator(value), shape)):
            return _divergence(value, counterpart.name, _difference(a.arrays[counterpart], b.arrays[value]))
    return _divergence(theirs[0], None, None) if theirs else None


def _divergence(value: ir.Value, counterpart: str | None, error: float | None) -> Divergence:
    node = value.producer()
    return Divergence(name_of(value), (node.name if node else "") or "", _operator(value), counterpart, error)


def _operator(value: ir.Value) -> str:
    node = value.producer()
    return node.op_type if node else ""


def _difference(want: Array, got: Array) -> float:
    return Answer.of(want).range_error(Answer.of(got))
