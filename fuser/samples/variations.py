"""Changes to an input that make a model show more of itself. Only a run tells which of them it takes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.graph.queries import Array, is_op, name_of, operands, scalar
from fuser.runtime import Feeds
from fuser.samples.noise import readers
from fuser.samples.sizes import axis_names

_MOST_FLAGS = 6
_LARGEST_MODE = 2**16  # a larger number may be a size
_LARGEST_DEFAULTS = 2**26  # bytes
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_LARGEST_STRIDE = 32  # of the usual backbones, whose skip connections take only multiples of it
_LOUDER = ((0.1, 0), (10, 0), (50, 128), (50, -128), (1000, 0))
"""Gains and offsets: quiet and loud signals, pixels, and their negative."""


def flipped_flags(feeds: Feeds) -> Iterator[list[Feeds]]:
    """For each input that is a single boolean, the feeds with its other value."""
    flags = (name for name, fed in feeds.items() if _is_array(fed, "b") and fed.size == 1)
    return ([{**feeds, name: np.asarray(~feeds[name])}] for name in islice(flags, _MOST_FLAGS))


def overridden_defaults(feeds: Feeds, inputs: Sequence[ir.Value]) -> Iterator[list[Feeds]]:
    """Other numbers for the inputs that have a default: for the floats together, and for each other one."""
    defaults, room = {}, _LARGEST_DEFAULTS
    for value in inputs:
        if value.const_value is not None and value.name not in feeds and value.const_value.nbytes <= room:
            defaults[name_of(value)] = value.const_value.numpy()
            room -= value.const_value.nbytes
    if floats := {name: _changed(each) for name, each in defaults.items() if "float" in each.dtype.name}:
        yield [{**feeds, **floats}]
    others = (name for name, each in defaults.items() if _is_array(each, "biu"))
    for name in islice(others, _MOST_FLAGS):
        yield [{**feeds, name: _changed(defaults[name])}]


def tied_axes(inputs: Sequence[ir.Value]) -> Iterator[tuple[ir.Value, int]]:
    """Axes that have the name of another. Of numbered inputs, such as a cache's, only the first count."""
    named = [
        (v, axis, name)
        for v in inputs
        for axis, name in enumerate(axis_names(v) or ())
        if isinstance(name, str)
    ]
    counts, seen = Counter(name for *_, name in named), set()
    for value, axis, name in named:
        kind = re.sub(r"\d+", "", name_of(value)), axis
        if counts[name] > 1 and kind not in seen:
            seen.add(kind)
            yield value, axis


def resized(feeds: Feeds, name: str, axis: int) -> Iterator[Feeds]:
    """The feeds with one axis of one input longer, then of length one, then shorter."""
    fed = feeds[name]
    length = fed.shape[axis] if isinstance(fed, np.ndarray) else 0
    for wanted in dict.fromkeys((length + max(2, length // 2), 1, length // 2)):
        if length and wanted not in (0, length):
            yield {**feeds, name: np.take(fed, np.arange(wanted) % length, axis)}


def cropped_to_a_third(feeds: Feeds, axes: Iterable[tuple[str, int]]) -> Feeds | None:
    """The feeds with these axes cut to about a third, in whole strides. None if all are too short for it."""
    cropped: dict[str, Any] = {}
    for name, axis in axes:
        fed = cropped.get(name, feeds.get(name))
        if isinstance(fed, np.ndarray) and (thirds := fed.shape[axis] / 3 / _LARGEST_STRIDE) >= 1:
            cropped[name] = np.take(fed, np.arange(round(thirds) * _LARGEST_STRIDE), axis)
    return {**feeds, **cropped} if cropped else None


def louder(feeds: Feeds) -> Iterator[Feeds]:
    floats = {name: fed for name, fed in feeds.items() if _is_array(fed, "f")}
    for gain, offset in _LOUDER if floats else ():
        yield {**feeds, **{name: np.asarray(fed * gain + offset, fed.dtype) for name, fed in floats.items()}}


def other_modes(feeds: Feeds, inputs: Sequence[ir.Value]) -> Iterator[list[Feeds]]:
    """The feeds with a one-element integer input at each small constant that it is tested to equal."""
    modes = (
        (name_of(value), fed, number)
        for value in inputs
        if _is_array(fed := feeds[name_of(value)], "iu") and fed.size == 1
        for number in _compared_numbers(value, "Equal")
        if number != fed.item() and abs(number) <= _LARGEST_MODE
    )
    for name, fed, number in islice(modes, _MOST_FLAGS):
        yield [{**feeds, name: np.full(fed.shape, number).astype(fed.dtype)}]


def with_compared_numbers(feeds: Feeds, inputs: Sequence[ir.Value]) -> Iterator[Feeds]:
    """The feeds with a one-element input at, above and below each constant that it is compared with."""
    for value in inputs:
        if _is_array(fed := feeds[name_of(value)], "iuf") and fed.size == 1:
            numbers = _compared_numbers(value, *_COMPARISONS)
            for number in sorted({number + step for number in numbers for step in (0, 1, -1)}):
                yield {**feeds, name_of(value): np.full(fed.shape, number).astype(fed.dtype)}


def _compared_numbers(value: ir.Value, *op_types: str) -> list[float]:
    nodes = (node for node, _ in readers(value) if is_op(node, *op_types))
    return sorted({number for node in nodes for number in map(scalar, operands(node)) if number is not None})


def _changed(default: Array) -> Array:
    if default.dtype.kind in "biu":
        return np.asarray(~default if default.dtype.kind == "b" else default + 1, default.dtype)
    return np.asarray(default * 1.125 + (0 if default.any() else 0.125), default.dtype)


def _is_array(fed: Any, kinds: str) -> bool:
    return isinstance(fed, np.ndarray) and fed.dtype.kind in kinds
