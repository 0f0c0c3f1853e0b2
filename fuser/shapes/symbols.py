"""Dimensions that ONNX's inference leaves unknown, named so that equal ones are seen to be equal."""

import hashlib
from collections.abc import Callable
from typing import Any

from onnx_ir import Node

from fuser.graph import Dim, dims, operand, operands
from fuser.operators import argument
from fuser.shapes.standard import PartialDims


def derived(*recipe: object) -> str:
    """The symbol for a size that is a function of other sizes: the same recipe gives the same symbol."""
    return "d" + hashlib.blake2b(repr(recipe).encode(), digest_size=8).hexdigest()


def broadcast(*sizes: Dim) -> Dim:
    stretched = {size for size in sizes if size != 1}
    static = [size for size in stretched if isinstance(size, int)]
    if static or len(stretched) < 2:
        return next(iter(static or stretched), 1)
    return derived("broadcast", *sorted(stretched))


def _elementwise(node: Node) -> PartialDims | None:
    shapes = [shape for value in operands(node) if (shape := dims(value)) is not None]
    if len(shapes) < len(node.inputs):
        return None
    rank = max(map(len, shapes))
    return tuple(broadcast(*(s[axis] for s in shapes if len(s) >= -axis)) for axis in range(-rank, 0))


def _window(node: Node) -> PartialDims | None:
    shape = dims(operand(node))
    weights = dims(operand(node, 1)) if node.op_type == "Conv" else None
    kernel: Any = weights[2:] if weights else argument(node, "kernel_shape")
    if shape is None or kernel is None or argument(node, "ceil_mode"):
        return None
    count = len(kernel)
    if len(shape) != count + 2 or not all(isinstance(k, int) for k in kernel):
        return None
    pads = argument(node, "pads", [0] * 2 * count)
    strides, dilations = argument(node, "strides", [1] * count), argument(node, "dilations", [1] * count)
    padding = argument(node, "auto_pad")
    sizes: list[Dim | None] = [None, None]
    for axis, size in enumerate(shape[2:]):
        lost = (kernel[axis] - 1) * dilations[axis] - pads[axis] - pads[axis + count]
        if padding.startswith("SAME") and dilations[axis] == 1:
            lost = 0
        elif padding != "NOTSET" and (padding != "VALID" or any(pads)):
            return None
        sizes.append(
            size if (lost, strides[axis]) == (0, 1) else derived("window", size, lost, strides[axis])
        )
    return tuple(sizes)


RULES: dict[str, Callable[[Node], PartialDims | None]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Min", "Max", "Where"), _elementwise),
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), _window),
}
"""For an operator, what is known of its first output's dimensions. Fills the gaps in ONNX's answer."""
