"""The operators that only move elements, in numpy. They serve weights and symbolic sizes alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import Node

from fuser.errors import Refusal, require
from fuser.graph.operators import argument, signature
from fuser.graph.queries import Array


@dataclass(frozen=True)
class Call:
    """A node with arrays for its inputs."""

    node: Node
    inputs: Sequence[Array | None]

    @property
    def data(self) -> Array:
        return require(self.inputs[0])

    def setting(self, name: str, default: Any = None) -> Any:
        position = signature(self.node.op_type, self.node.version)[0].get(name, len(self.inputs))
        if position >= len(self.inputs) or (array := self.inputs[position]) is None:
            return argument(self.node, name, default)
        require(array.dtype != object or all(isinstance(number, int) for number in array.flat))
        return array.tolist()


def slice_of(size: int, start: int, end: int, step: int) -> range:
    """The positions that Slice takes from an axis."""
    require(step != 0)
    # onnxruntime reads the largest integers as "to the end" even backwards, and the specification doesn't.
    require(step > 0 or end not in (2**31 - 1, 2**63 - 1))
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice(call: Call) -> Array:
    starts, ends = call.setting("starts"), call.setting("ends")
    axes, steps = call.setting("axes", range(len(starts))), call.setting("steps", [1] * len(starts))
    index = [slice(None)] * call.data.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        taken = slice_of(call.data.shape[axis], start, end, step)
        index[axis] = slice(taken.start, None if taken.stop < 0 else taken.stop, step)
    return call.data[tuple(index)]


def _reshape(call: Call) -> Array:
    copies = not call.setting("allowzero")
    target = call.setting("shape")
    return call.data.reshape([call.data.shape[i] if n == 0 and copies else n for i, n in enumerate(target)])


def _flatten(call: Call) -> Array:
    shape, axis = call.data.shape, call.setting("axis")
    return call.data.reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


def _squeeze(call: Call) -> Array:
    axes = call.setting("axes")
    require(axes != [])  # runtimes disagree on whether that means all or none
    return call.data.squeeze(None if axes is None else tuple(np.ravel(axes)))


def _gather(call: Call) -> Any:
    indices = np.array(call.setting("indices"), np.int64).reshape(require(call.inputs[1]).shape)
    return np.take(call.data, indices, call.setting("axis"))


def _expand(call: Call) -> Array:
    return np.broadcast_to(call.data, np.broadcast_shapes(call.data.shape, tuple(call.setting("shape"))))


MOVEMENTS: dict[str, Callable[[Call], Any]] = {
    "Concat": lambda call: np.concatenate([require(part) for part in call.inputs], call.setting("axis")),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Identity": lambda call: call.data,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": lambda call: call.data.transpose(call.setting("perm")),
    "Unsqueeze": lambda call: np.expand_dims(call.data, tuple(np.ravel(call.setting("axes")))),
}


def move(node: Node, inputs: Sequence[Array | None]) -> Array:
    """The output of one of the `MOVEMENTS`, as a view where numpy can."""
    call = Call(node, inputs)
    try:
        return np.asarray(MOVEMENTS[node.op_type](call), call.data.dtype)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        raise Refusal("its inputs do not fit it") from error
