"""What onnxruntime's CPU provider keeps in its channel-blocked layout (NCHWc).

But for `has_pixels`, these are guesses that steer rewrites. A wrong one costs time, never correctness.
"""

from collections.abc import Callable, Iterable

import numpy as np

from fuser import (
    DataType,
    Node,
    Patch,
    Value,
    argument,
    at_least,
    dims,
    is_constant,
    is_op,
    operands,
    optional_operand,
    rank,
    size_of,
    users,
)

from .elementwise import BINARY, UNARY
from .upsampling import spatial_scales

NEEDS_STATIC_SIZE = "it needs a static size, which --fix-shape gives"
POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
STAYS_BLOCKED = (
    *UNARY,
    *BINARY,
    *POOLS,
    "BatchNormalization",
    "Concat",
    "Resize",
    "Upsample",
    "ReduceMean",
)
"""The operators that a blocked tensor can pass, by themselves or after a pass of the layout stage."""
NEEDS_CONV = ("Clip", "LeakyRelu")
"""The activations that stay blocked only when they join a Conv that has no residual sum."""
_FARTHEST = 12


def whole_blocks(channels: int, block: int) -> int:
    return -(-channels // block) * block


def blocks(patch: Patch) -> tuple[int, ...]:
    """The target's block sizes. Without a blocked layout, any number of channels is a whole block."""
    return patch.target.channel_blocks or (1,)


def channels_of(value: Value) -> int | None:
    """The number of channels of a tensor that could be blocked."""
    return size_of(value, 1) if rank(value) == 4 and value.dtype == DataType.FLOAT else None


def has_pixels(value: Value, depth: int = _FARTHEST) -> bool:
    """Whether the image is never empty where the model runs. A Conv refuses an empty one."""
    node, sizes = value.producer(), (dims(value) or ())[2:]
    if all(at_least(size, 1) for size in sizes) or is_op(node, "Conv", "ConvTranspose"):
        return bool(sizes)
    if _is_convolved(value, depth):
        return True
    if node is None or not depth or not is_op(node, *STAYS_BLOCKED) or _may_leave_nothing(node):
        return False
    inputs = operands(node)[: 1 if is_op(node, *UNARY, *POOLS, "Resize", "Upsample") else None]
    alike = [each for each in inputs if (dims(each) or ())[2:] == sizes]
    return (
        any(has_pixels(each, depth - 1) for each in alike[:1])
        if alike
        else all(is_constant(each) or has_pixels(each, depth - 1) for each in inputs)
    )


def _is_convolved(value: Value, depth: int) -> bool:
    """Whether a Conv reads it, or reads an image of the same size that is computed from it."""
    readers = [user for user in users(value) if user.graph is value.graph]
    later = (user.outputs[0] for user in readers if depth and is_op(user, *STAYS_BLOCKED))
    alike = (each for each in later if (dims(each) or ())[2:] == (dims(value) or ())[2:])
    return any(is_op(user, "Conv") for user in readers) or any(_is_convolved(v, depth - 1) for v in alike)


def _may_leave_nothing(node: Node) -> bool:
    """Whether a pool or a resize may turn a small image into an empty one."""
    if is_op(node, "Resize", "Upsample"):  # given sizes cannot be 0
        return optional_operand(node, 3) is None and min(spatial_scales(node) or [0]) < 1
    if not is_op(node, "MaxPool", "AveragePool"):
        return False
    reach = np.subtract(argument(node, "kernel_shape"), 1)
    pads = np.reshape(argument(node, "pads", [0, 0]), (2, -1)).sum(axis=0)
    padding = reach if argument(node, "auto_pad").startswith("SAME") else pads  # which ignores dilations
    return bool((reach * argument(node, "dilations", 1) > padding).any())


def follows_conv(value: Value) -> bool:
    return _reaches_conv(value, lambda v: [v.producer()], operands)


def feeds_conv(value: Value) -> bool:
    return _reaches_conv(value, Value.consumers, lambda node: node.outputs[:1])


def _reaches_conv(
    start: Value,
    nodes_at: Callable[[Value], Iterable[Node | None]],
    values_at: Callable[[Node], Iterable[Value]],
) -> bool:
    level = {start}
    for _ in range(_FARTHEST):
        nodes = {node for value in level if rank(value) == 4 for node in nodes_at(value) if node}
        if any(is_op(node, "Conv") for node in nodes):
            return True
        level = {
            v for node in nodes if is_op(node, *STAYS_BLOCKED) for v in values_at(node) if not is_constant(v)
        }
    return False
