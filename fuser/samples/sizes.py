"""Realistic sizes for dynamic axes, from what each axis seems to be. Only a run tells if one is right."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import onnx_ir as ir

from fuser.graph.operators import argument
from fuser.graph.queries import Dim, dims, is_op, name_of, operand, optional_operand, size_of
from fuser.samples.fitting import Shape

type Role = Literal["batch", "height", "width", "length", "audio", "past", "total"]


@dataclass(frozen=True)
class AxisSizes:
    """One guess for every role that an axis can have."""

    height: int
    width: int
    length: int
    audio: int
    past: int
    batch: int = 1
    rank: int = 2
    """For inputs that declare none."""

    @property
    def total(self) -> int:
        return self.past + self.length


def _all_equal(size: int) -> AxisSizes:
    return AxisSizes(size, size, size, size, size, size)


FIRST = (
    AxisSizes(224, 224, 64, 16000, 32),
    AxisSizes(256, 256, 1, 512, 32, rank=4),
    AxisSizes(48, 320, 64, 1024, 0, rank=3),
    AxisSizes(32, 320, 512, 4096, 0, rank=1),
    *(AxisSizes(side, side, side, side, 1) for side in (128, 320, 384, 512, 640, 299, 112, 96, 64, 32, 28)),
    *map(_all_equal, (8, 4, 3, 2, 1)),
)
_SECOND = (
    AxisSizes(96, 160, 23, 8000, 5),
    AxisSizes(128, 128, 1, 256, 5, rank=4),
    AxisSizes(48, 168, 16, 1536, 0, rank=3),
    AxisSizes(32, 168, 96, 2048, 0, rank=1),
)

_CACHE = re.compile(r"past|cache|key_values", re.IGNORECASE)
_STATE = re.compile(r"state(?!s)|^[hc]x?_?(\d*|in)$", re.IGNORECASE)
_AUDIO = re.compile(r"audio|wav|speech|signal|pcm|samples|input_values", re.IGNORECASE)
_BATCH = re.compile(r"batch|^(n|b|bs)$", re.IGNORECASE)
_LENGTH = re.compile(r"seq|len|time|token|frame", re.IGNORECASE)
_CHANNELS = re.compile(r"chan|^c$", re.IGNORECASE)


class Layout:
    """The inputs' axes, each a number or a role. Axes that share a symbol share a size."""

    def __init__(self, inputs: Sequence[ir.Value], given: Mapping[str, Sequence[int]]) -> None:
        self._given = {name: tuple(shape) for name, shape in given.items()}
        self._axes = {name_of(value): axis_names(value) for value in inputs}
        self._roles: dict[Dim, Role | int] = {}
        self._shrunk: set[Dim] = set()
        cached = any(_CACHE.search(name) and len(axes or ()) > 2 for name, axes in self._axes.items())
        # Whatever else shares an axis says more about it than a mask or a vector does.
        for value in sorted(inputs, key=lambda v: ("mask" in name_of(v), len(dims(v) or ()) == 1)):
            axes = self._axes[name_of(value)] or ()
            for axis, symbol in enumerate(axes):
                if isinstance(symbol, str) and symbol not in self._roles:
                    self._roles[symbol] = _demanded(value, axis) or _role(value, axes, axis, cached)
            if _is_deep(axes):
                self._shrunk.update(axes)

    def first_shapes(self) -> Iterator[tuple[AxisSizes, dict[str, Shape]]]:
        return (self._resolve(size, self._given) for size in FIRST)

    def shapes_at(self, size: AxisSizes) -> dict[str, Shape]:
        return self._resolve(size, {})[1]

    def image_axes(self) -> Iterator[tuple[str, int]]:
        """Each dynamic height and width, as the name of an input and one of its axes."""
        for name, axes in self._axes.items():
            for axis, symbol in enumerate(axes or ()):
                if self._roles.get(symbol) in ("height", "width"):
                    yield name, axis

    def step_shapes(self, first: Mapping[str, Shape]) -> list[tuple[AxisSizes, dict[str, Shape]]]:
        """The shapes for a decoder's single-token step, unless `first` is such a step already."""
        size, _ = self._resolve(FIRST[0], first)
        step = self._resolve(replace(size, length=1, past=size.total), {})
        return [] if size.length == 1 else [step]

    def second_shapes(self, first: Mapping[str, Shape]) -> Iterator[tuple[AxisSizes, dict[str, Shape]]]:
        """Shapes that differ from `first` in all that they can, then in less and less."""
        size, _ = self._resolve(FIRST[0], first)
        batch = 3 if size.batch == 2 else 2
        yield from (self._resolve(replace(each, batch=batch), {}) for each in _SECOND)
        rebatched = {
            name: tuple(
                batch if self._roles.get(a) == "batch" else n for a, n in zip(axes, shape, strict=True)
            )
            for name, shape in first.items()
            if (axes := self._axes.get(name)) is not None
        }
        yield from (self._resolve(replace(each, batch=size.batch), {}) for each in _SECOND)
        yield self._resolve(replace(size, batch=batch), rebatched)
        yield from (self._resolve(_all_equal(each), {}) for each in (5, 2))

    def _resolve(self, size: AxisSizes, given: Mapping[str, Shape]) -> tuple[AxisSizes, dict[str, Shape]]:
        known: dict[Dim, int] = {}
        for name, shape in given.items():
            known |= zip(self._axes.get(name) or (), shape, strict=False)
        for symbol, length in known.items():
            if isinstance(role := self._roles.get(symbol), str) and role != "total":
                size = replace(size, **{role: length})

        def length_of(symbol: Dim) -> int:
            role = known.get(symbol, self._roles.get(symbol, symbol))
            length: int = role if isinstance(role, int) else getattr(size, role)
            shrinks = symbol in self._shrunk and role in ("height", "width") and length >= 96
            return length // 4 if shrinks else length

        unranked = {1: (size.length,), 4: (size.batch, 3, size.height, size.width)}.get(
            size.rank, (size.batch, *[size.length] * (size.rank - 1))
        )
        shapes = {
            n: unranked if axes is None else tuple(map(length_of, axes)) for n, axes in self._axes.items()
        }
        return size, shapes | {name: shape for name, shape in given.items() if name in shapes}


def axis_names(value: ir.Value) -> tuple[Dim, ...] | None:
    """The declared shape, with a symbol for each dynamic axis: the model's own where that is a name."""
    if value.shape is None:
        return None

    def symbol(axis: int, dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int) and dim >= 0:
            return dim
        text = "" if isinstance(dim, int) else dim.value or ""
        return (
            text
            if text.lower() not in ("", "?", "-1", "none", "unk", "unknown")
            else f"{name_of(value)}:{axis}"
        )

    return tuple(symbol(axis, dim) for axis, dim in enumerate(value.shape))


def _is_deep(axes: Sequence[Dim]) -> bool:
    """Whether this is a volume or a feature map, which is smaller across than a picture."""
    return len(axes) > 4 or (not {1, 3} & set(axes[1:]) and any(isinstance(size, int) for size in axes[1:]))


def _demanded(value: ir.Value, axis: int) -> int | None:
    """The size that the weights of a first layer fix."""
    last = axis == len(dims(value) or ()) - 1
    for node, position in value.uses():
        if position == 0 and is_op(node, "Conv") and axis == 1:
            return (size_of(operand(node, 1), 1) or 0) * int(argument(node, "group"))
        if position == 0 and is_op(node, "ConvTranspose") and axis == 1:
            return size_of(operand(node, 1), 0)
        if node.op_type == "GroupQueryAttention" and position in (3, 4) and last:
            return _head_size(node)
        if position == 0 and is_op(node, "MatMul") and last:
            return size_of(operand(node, 1), -2)
        if position == 0 and is_op(node, "Gemm") and axis != argument(node, "transA"):
            return size_of(operand(node, 1), argument(node, "transB"))
    return None


def _head_size(attention: ir.Node) -> int | None:
    """The width of a GroupQueryAttention's cache, which model builders leave dynamic."""
    is_packed = optional_operand(attention, 1) is None
    heads = argument(attention, "num_heads") + 2 * argument(attention, "kv_num_heads") * is_packed
    return (size_of(operand(attention), -1) or 0) // heads or None


def _role(value: ir.Value, axes: Sequence[Dim], axis: int, cached: bool) -> Role | int:
    name, symbol = name_of(value), str(axes[axis])
    label = "" if symbol == f"{name}:{axis}" else symbol
    named_batch = any(isinstance(size, str) and _BATCH.search(size) for size in axes)
    if _BATCH.search(label) or (axis == 0 and not named_batch and not _LENGTH.search(label)):
        return "batch"
    if _STATE.search(name):
        return "batch"
    if _CACHE.search(name):
        return "length" if "encoder" in name or len(axes) < 3 else "past"
    if cached and "mask" in name and "encoder" not in name and axis == len(axes) - 1:
        return "total"
    if len(axes) < 4 or _LENGTH.search(label):
        waveform = _AUDIO.search(f"{name} {label}") and all(isinstance(n, str) or n <= 2 for n in axes)
        return (
            "audio" if waveform and value.dtype is not None and value.dtype.is_floating_point() else "length"
        )
    channels_last = isinstance(axes[-1], int) and not isinstance(axes[1], int)
    if _CHANNELS.search(label) or (axis == 1 and not channels_last):
        return 3
    return "width" if axis == len(axes) - 1 - channels_last else "height"
