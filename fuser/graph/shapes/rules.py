"""Output dimensions where ONNX's inference has none, or has ones that onnxruntime does not keep to."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx_ir import Node, Value

from fuser.errors import require
from fuser.graph.operators import BROADCASTING, argument, signature
from fuser.graph.queries import Dim, Dims, constant, dims, name_of, operand, operands, optional_operand
from fuser.graph.shapes.movement import slice_of
from fuser.graph.shapes.standard import PartialDims
from fuser.graph.shapes.symbols import (
    add,
    at_least,
    broadcast,
    broadcast_shapes,
    derived,
    exact_quotient,
    floor_divide,
    is_length_too,
    maximum,
    minimum,
    multiply,
    product,
    subtract,
)
from fuser.graph.shapes.values import symbolic_values

TO_THE_END = 2**31 - 1
"""No axis is longer, so a Slice that ends here or later takes all the rest."""
_MOST_ELEMENTS = 2**42  # no machine holds a larger tensor


def _dims(node: Node, index: int = 0) -> Dims:
    return require(dims(operand(node, index)))


def _elements(value: Value) -> list[Any]:
    """A vector's elements, with None for those that are not known."""
    if (found := symbolic_values(value)) is not None:
        return list(found.flat)
    shape = require(dims(value))
    length = shape[0] if shape else 1
    return [None] * require(length if isinstance(length, int) and length <= 64 else None)


def _setting(node: Node, name: str, default: Any = None) -> Any:
    """Like `argument`, for a list of integers that may be computed."""
    position = signature(node.op_type, node.version)[0].get(name, len(node.inputs))
    value = optional_operand(node, position)
    return argument(node, name, default) if value is None else _elements(value)


def _axes(node: Node, default: int) -> list[int]:
    axes, rank = list(_setting(node, "axes", range(default))), len(_dims(node))
    require(all(isinstance(axis, int) and -rank <= axis < rank for axis in axes))
    return [axis % rank for axis in axes]


def _elementwise(node: Node) -> PartialDims:
    return broadcast_shapes(*(require(dims(value)) for value in operands(node)))


def _matmul(node: Node) -> PartialDims:
    a, b = _dims(node), _dims(node, 1)
    require(min(len(a), len(b)) >= 2)
    return *broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]


def _concat(node: Node) -> PartialDims:
    """onnxruntime takes the other sizes from the first part that is not empty, and checks no empty one."""
    shapes = [require(dims(value)) for value in operands(node)]
    require(len(set(map(len, shapes))) == 1)
    full = [shape for shape in shapes if at_least(product(shape), 1)]
    sizes = [
        column[0] if len(set(column)) == 1 else derived("concat", *shapes, axis)
        for axis, column in enumerate(zip(*(full[:1] or shapes), strict=True))
    ]
    axis = argument(node, "axis")
    sizes[axis] = add(*(shape[axis] for shape in shapes))
    return tuple(sizes)


def _einsum(node: Node) -> PartialDims | None:
    """Each letter, and each axis of an ellipsis, is the broadcast of its sizes in all operands."""
    terms, arrow, result = argument(node, "equation").replace(" ", "").partition("->")
    sizes: dict[str | int, Dim] = {}
    for term, value in zip(terms.split(","), operands(node), strict=False):
        head, dots, tail = term.partition("...")
        if (shape := dims(value)) is None:
            return None
        spread = range(len(head) + len(tail) - len(shape), 0) if dots else ()
        for key, size in zip([*head, *spread, *tail], shape, strict=False):
            sizes[key] = broadcast(sizes.get(key, 1), size)
    if not arrow:
        result = "..." + "".join(
            sorted(key for key in sizes if isinstance(key, str) and terms.count(key) == 1)
        )
    head, dots, tail = result.partition("...")
    spread = range(-sum(isinstance(key, int) for key in sizes), 0) if dots else ()
    return tuple(sizes.get(key) for key in [*head, *spread, *tail])


def _gather_nd(node: Node) -> PartialDims:
    *outer, depth = _dims(node, 1)
    skipped = require(depth if isinstance(depth, int) else None) + argument(node, "batch_dims", 0)
    return *outer, *_dims(node)[skipped:]


def _flatten(node: Node) -> PartialDims:
    shape, axis = _dims(node), argument(node, "axis")
    return product(shape[:axis]), product(shape[axis:])


def _squeeze(node: Node) -> PartialDims | None:
    """Before opset 11 ONNX's inference takes the axes to be sorted, and it reads an empty list as none."""
    shape = _dims(node)
    if not _setting(node, "axes"):
        return None if _setting(node, "axes") == [] else _all_but_ones(shape)
    axes = _axes(node, 0)
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _all_but_ones(shape: Dims) -> Dims | None:
    decided = all(isinstance(size, int) or at_least(size, 2) for size in shape)
    return tuple(size for size in shape if size != 1) if decided else None


def _expand(node: Node) -> PartialDims:
    shape, target = _dims(node), _elements(operand(node, 1))
    rank = max(len(shape), len(target))
    pairs = zip([1] * (rank - len(shape)) + [*shape], [1] * (rank - len(target)) + target, strict=True)
    return tuple(
        broadcast(size, wanted) if wanted is not None else size if at_least(size, 2) else None
        for size, wanted in pairs
    )


def _tile(node: Node) -> PartialDims:
    shape, repeats = _dims(node), _elements(operand(node, 1))
    require(len(shape) == len(repeats))
    return tuple(None if n is None else multiply(size, n) for size, n in zip(shape, repeats, strict=True))


def _range(node: Node) -> PartialDims:
    start, limit, delta = (require(_elements(value)[0]) for value in operands(node))
    require(delta == 1)
    return (maximum(subtract(limit, start), 0),)


def _pad(node: Node) -> PartialDims:
    sizes: list[Any] = list(_dims(node))
    axes, pads = _axes(node, len(sizes)), require(_setting(node, "pads"))
    require(len(pads) == 2 * len(axes))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        sizes[axis] = None if None in (before, after) else add(sizes[axis], before, after)
    return tuple(sizes)


def _slice(node: Node) -> PartialDims:
    sizes: list[Dim | None] = list(shape := _dims(node))
    starts, ends = _setting(node, "starts"), _setting(node, "ends")
    steps = _setting(node, "steps", [1] * len(starts))
    static = math.prod(size for size in shape if isinstance(size, int))
    for axis, start, end, step in zip(_axes(node, len(starts)), starts, ends, steps, strict=False):
        if isinstance(shape[axis], str) and isinstance(end, int) and end * static >= _MOST_ELEMENTS:
            end = TO_THE_END  # some exporters write a mere 10**9
        sizes[axis] = None if None in (start, end, step) else _sliced(shape[axis], start, end, step)
    return tuple(sizes)


def is_disputed_slice(node: Node) -> bool:
    """Whether it runs backwards to the largest integer: nothing to ONNX, and all to onnxruntime's kernel."""
    if node.op_type != "Slice" or len(node.inputs) < 5:
        return False
    ends, steps = (np.ravel(symbolic_values(node.inputs[index])) for index in (2, 4))  # type: ignore[arg-type]
    pairs = zip(ends, steps, strict=False)
    return any(end in (TO_THE_END, 2**63 - 1) and isinstance(step, int) and step < 0 for end, step in pairs)


def _sliced(size: Dim, start: Any, end: Any, step: Any) -> Dim:
    forwards = isinstance(step, int) and step > 0
    if isinstance(size, int) and all(isinstance(n, int) for n in (start, end, step)):
        if forwards or (step < 0 and end < TO_THE_END):
            return len(slice_of(size, start, end, step))
    elif forwards:
        first, last = _position(start, size), _position(end, size)
        if first is not None and last is not None:
            length = last if first == 0 else maximum(subtract(last, first), 0)
            whole = exact_quotient(length, step)
            return floor_divide(add(length, step - 1), step) if whole is None else whole
    elif (start, step) == (-1, -1) and at_least(-TO_THE_END, end):
        return size
    return derived("slice", size, start, end, step)


def _position(bound: Dim, size: Dim) -> Dim | None:
    if bound == size or (isinstance(bound, int) and bound >= TO_THE_END):
        return size
    if at_least(bound, 0) or is_length_too(bound, size):
        return bound if bound == 0 else minimum(bound, size)
    return maximum(add(size, bound), 0) if at_least(-1, bound) else None


def _reshape(node: Node) -> PartialDims:
    """A computed size may turn out as 0 or -1, which Reshape reads as "copy" and "whatever is left"."""
    target, shape = require(_setting(node, "shape")), dims(operand(node))
    literal = argument(node, "allowzero")
    if shape is None:
        return tuple(n if n is not None and at_least(n, 0 if literal else 1) else None for n in target)
    count = product(shape)
    # If the sizes multiply to the input's count, a 0 among them makes the input empty. The copy then
    # fails, unless several axes are empty at once: only there may the runtime's shape differ from ours.
    is_factoring = None not in target and product(target) == count

    def resolve(axis: int, wanted: Dim | None) -> Dim | None:
        copied = shape[axis] if axis < len(shape) else None
        if wanted == 0 and not literal:
            return copied
        if wanted is None or wanted == -1:
            return None
        if is_factoring or wanted == copied or at_least(wanted, 1):
            return wanted
        keeps_zero = literal or copied is None or _vanishes_with(copied, wanted)
        return wanted if keeps_zero and (at_least(wanted, 0) or wanted in shape) else None

    sizes = [resolve(axis, wanted) for axis, wanted in enumerate(target)]
    rest = [size for size in sizes if size is not None]
    if len(rest) == len(sizes) - 1 and 0 not in rest:
        gap = sizes.index(None)
        if target[gap] == -1 or all(at_least(size, 1) for size in rest):
            sizes[gap] = _left_over(shape, rest)
    return tuple(sizes)


def _vanishes_with(size: Dim, other: Dim) -> bool:
    """Whether `size` is 0 whenever `other` is: a multiple or a fraction of it, or broadcast against it."""
    is_fraction = isinstance(ratio := exact_quotient(other, size), int) and ratio != 0
    is_stretched = isinstance(size, str) and broadcast(size, other) == size
    return is_fraction or is_stretched or exact_quotient(size, other) is not None


def _left_over(shape: Dims, taken: list[Dim]) -> Dim:
    left, unmatched = list(shape), []
    for size in taken:
        if size in left:
            left.remove(size)
        else:
            unmatched.append(size)
    return floor_divide(product(left), product(unmatched))


def _window(node: Node) -> PartialDims:
    """Convolutions and pools."""
    weights: Any = _dims(node, 1) if node.op_type.startswith("Conv") else None
    kernel = weights[2:] if weights else argument(node, "kernel_shape")
    count = len(kernel)
    shape = dims(operand(node)) or tuple(f"{name_of(operand(node))}:{axis}" for axis in range(count + 2))
    pads = argument(node, "pads", [0] * 2 * count)
    strides, dilations = argument(node, "strides", [1] * count), argument(node, "dilations", [1] * count)
    extra, padding = argument(node, "output_padding", [0] * count), argument(node, "auto_pad")
    ceil, forced = argument(node, "ceil_mode"), argument(node, "output_shape")
    require({len(shape) - 2, len(pads) / 2, len(strides), len(dilations), len(extra)} == {count})
    transposed = node.op_type == "ConvTranspose"

    def length(axis: int, size: Dim) -> Dim:
        stride, before, after = strides[axis], pads[axis], pads[axis + count]
        span = add(multiply(subtract(kernel[axis], 1), dilations[axis]), 1)
        if padding == "NOTSET" or (padding == "VALID" and not any(pads)):
            if transposed and not forced:
                return add(multiply(subtract(size, 1), stride), span, extra[axis] - before - after)
            room = subtract(add(size, before + after), span)
            if not transposed and (found := _window_count(room, size, before, stride, ceil)) is not None:
                return found
        elif padding.startswith("SAME") and not transposed and dilations[axis] == 1 and not ceil:
            return floor_divide(add(size, stride - 1), stride)
        settings = span, stride, before, after, dilations[axis], extra[axis], padding, ceil, repr(forced)
        return derived(node.op_type, node.version, size, axis if forced else 0, *settings)

    require(all(stride > 0 for stride in strides))
    channels = shape[1] if not weights else weights[0]
    if transposed:
        channels = multiply(weights[1], argument(node, "group"))
    return shape[0], channels, *(length(axis, size) for axis, size in enumerate(shape[2:]))


def _window_count(room: Dim, size: Dim, before: int, stride: int, ceil: bool) -> Dim | None:
    """The number of window positions, or None if one is larger than the input or starts beyond it.

    Runtime versions disagree on those cases.
    """
    if not isinstance(room, int):
        return None if ceil else add(room, 1) if stride == 1 else derived("windows", room, stride)
    steps = -(-room // stride) if ceil else room // stride
    return None if room < 0 or (ceil and at_least(steps * stride - before, size)) else steps + 1


def _resize(node: Node) -> PartialDims:
    sizes: list[Dim | None] = list(shape := _dims(node))
    axes, own = _axes(node, len(shape)), name_of(node.outputs[0])
    wanted = _setting(node, "sizes")
    if wanted:
        stretched = argument(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        for axis, size in zip(axes, wanted, strict=False):
            sizes[axis] = size if stretched else derived(own, axis)
        return tuple(sizes)
    cropped = argument(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    for axis, scale in zip(axes, argument(node, "scales") or (), strict=False):
        sizes[axis] = derived(own, axis) if cropped else _scaled(shape[axis], scale)
    return tuple(sizes)


def _scaled(size: Dim, scale: float) -> Dim:
    """A resized length: a symbol where onnxruntime's float32 product may differ from ONNX's inference."""
    require(0 < scale < 2**31)
    if float(scale).is_integer():
        return multiply(size, int(scale))
    if isinstance(size, int) and int(size * scale) == int(np.float32(size) * np.float32(scale)):
        return int(size * scale)
    return derived("scaled", size, scale)


def _float_range(node: Node) -> PartialDims:
    """Range's length. For floats it is a symbol if it depends on the precision of the division."""
    if (dtype := node.outputs[0].dtype) is None or dtype.is_integer():
        return _range(node)
    start, limit, delta = (require(constant(value)) for value in operands(node))
    with np.errstate(all="ignore"):
        narrow, wide = np.ceil((limit - start) / delta), np.ceil((limit.astype(float) - start) / delta)
    return (None if narrow == wide else derived(name_of(node.outputs[0])),)


type ShapeRule = Callable[[Node], PartialDims | None]
"""Gives None if not even the rank can be known, and refuses if it has no opinion."""

GAP_FILLERS: dict[str, ShapeRule] = {
    **dict.fromkeys(BROADCASTING, _elementwise),
    "ConstantOfShape": lambda node: tuple(_elements(operand(node))),
    "Expand": _expand,
    "Flatten": _flatten,
    "GatherND": _gather_nd,
    "MatMul": _matmul,
    "Pad": _pad,
    "Reshape": _reshape,
    "Tile": _tile,
}
"""The first output's dimensions, asked only where ONNX's answer has gaps."""

CORRECTIONS: dict[str, ShapeRule] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"), _window),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Concat": _concat,
    "Einsum": _einsum,
    "PRelu": _elementwise,  # onnxruntime lets the slope add dimensions
    "Range": _float_range,
    "Slice": _slice,
    "Squeeze": _squeeze,
}
"""Every output's dimensions, which overrule ONNX's answer."""
