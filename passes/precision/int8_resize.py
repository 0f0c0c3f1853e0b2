"""Nearest resizing only picks elements, so it can come after quantizing or before dequantizing, exactly."""

from fuser import (
    DataType,
    Node,
    Op,
    Patch,
    Value,
    argument,
    attribute_key,
    constant,
    is_op,
    operand,
    operands,
    producer,
    require,
    rule,
    rule_pass,
    size_of,
)

from ..common.upsampling import Upsampling, picks_pixels, spatial_scales, upsample

_BYTES = (DataType.UINT8, DataType.INT8)
_RESIZES = "Resize|Upsample"


@rule(Op(_RESIZES, "x"), where=picks_pixels)
def quantize_before_resize(patch: Patch, x: Value) -> dict[Value, Value]:
    """quantize(resize(x)) = resize(quantize(x))"""
    resize = patch.root
    users = resize.outputs[0].consumers()
    require(
        bool(users) and all(is_op(user, "QuantizeLinear") and user.graph is resize.graph for user in users)
    )
    require(
        not resize.outputs[0].is_graph_output() and all(_has_same_qparams(users[0], user) for user in users)
    )
    _require_movable(users[0], users[0].outputs[0], resize)
    source = producer(x, "DequantizeLinear")
    cancels = (
        source and operand(source).dtype == users[0].outputs[0].dtype and _has_same_qparams(source, users[0])
    )
    resized = patch.like(resize, operand(source) if source and cancels else patch.like(users[0], x))
    return {user.outputs[0]: resized for user in users}


@rule(Op(_RESIZES, Op("DequantizeLinear", "stored", name="dequantize", shared=True)), where=picks_pixels)
def dequantize_after_resize(patch: Patch, stored: Value, dequantize: Node) -> Value:
    """resize(dequantize(q)) = dequantize(resize(q))"""
    _require_movable(dequantize, stored, patch.root)
    return patch.like(dequantize, patch.like(patch.root, stored))


@rule(Op(_RESIZES, "x"), where=lambda node: operand(node).dtype in _BYTES)
def resize_plane_by_plane(patch: Patch, x: Value) -> Value:
    """Double an image as a batch of single planes.

    onnxruntime has a fast kernel only for doubling with channels first. Beside 8-bit Convs it would move
    the channels last, where the Resize takes thirty times as long. It cannot do so through these Reshapes.
    """
    factor, other = require(Upsampling.of(patch.root.outputs[0])).factors
    count = require(size_of(x, 1))
    require(patch.target.is_cpu and count > 1 and factor == other and factor in (2, 4, 8, 16))
    require(x.producer() is not None and "layout" not in patch.context.options.skip)
    planes = patch.op("Reshape", x, [-1, 1, 0, 0])
    for _ in range(factor.bit_length() - 1):
        planes = upsample(patch, planes, (2, 2))
    return patch.op("Reshape", planes, [-1, count, 0, 0])


def _require_movable(conversion: Node, stored: Value, resize: Node) -> None:
    require(stored.dtype in _BYTES and not argument(conversion, "block_size"))
    qparams = [require(constant(value), "its scale is not constant") for value in operands(conversion)[1:]]
    if qparams[0].size > 1:
        is_per_channel = argument(conversion, "axis") in (1, -3) and spatial_scales(resize) is not None
        require(is_per_channel, "its scale varies along an axis that may be resized")


def _has_same_qparams(a: Node, b: Node) -> bool:
    def qparams(node: Node) -> list[object]:
        arrays = [constant(value) for value in operands(node)[1:]]
        return [object() if each is None else (each.dtype, each.tobytes()) for each in arrays]

    return a is b or (qparams(a) == qparams(b) and attribute_key(a) == attribute_key(b))


PASS = rule_pass(
    "int8-resize",
    "precision",
    "Run nearest Resize and Upsample on 8-bit data wherever a neighbour is quantized.",
    [quantize_before_resize, dequantize_after_resize, resize_plane_by_plane],
    precisions=("int8",),
)
