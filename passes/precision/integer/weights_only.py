"""Quantizes operators that hold whole layers, such as LSTM, and layers whose input must stay in floats."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuser import (
    MICROSOFT,
    Array,
    DataType,
    Form,
    Node,
    Patch,
    Site,
    Target,
    Value,
    argument,
    attributes,
    constant,
    is_op,
    name_of,
    operand,
    optional_operand,
    require,
)

from .gptq import Levels

INTEGER, WEIGHTS_ONLY = "int8", "int8-weights"
_WEIGHT_INPUTS = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2)),
    **dict.fromkeys(("Gemm", "MatMul", "Attention"), (1,)),
    "EmbedLayerNormalization": (2,),
}
_SMALLEST = 1 << 12
_PLAIN_ATTENTION = {"num_heads", "unidirectional", "scale", "mask_filter_value"}


def weight_inputs(node: Node) -> tuple[int, ...]:
    """The positions of the node's weights, if they are all constant, finite and worth quantizing."""
    positions = _WEIGHT_INPUTS.get(node.op_type, ()) if node.domain in ("", MICROSOFT) else ()
    arrays = [constant(optional_operand(node, position)) for position in positions]
    fit = [
        each
        for each in arrays
        if each is not None and each.dtype == np.float32 and each.ndim > 1 and np.isfinite(each).all()
    ]
    return positions if len(fit) == len(arrays) and sum(each.size for each in fit) >= _SMALLEST else ()


def has_integer_kernel(node: Node, target: Target) -> bool:
    if not target.is_cpu or MICROSOFT not in target.domains:
        return False
    if node.op_type == "Attention" and node.domain == MICROSOFT:
        return (
            optional_operand(node, 2) is not None
            and len(node.inputs) <= 4
            and node.attributes.keys() <= _PLAIN_ATTENTION
        )
    return is_op(node, "LSTM") and not argument(node, "layout")


def site_of(node: Node, in_integers: bool) -> Site:
    saved = sum(3 * require(operand(node, position).const_value).size for position in weight_inputs(node))
    forms = {INTEGER: Form(1, saved, "int8")} if in_integers else {}
    name = next(filter(None, map(name_of, node.outputs)))
    return Site(
        name, [node], forms | {WEIGHTS_ONLY: Form(0.1, saved, "int8")}, 1, is_for_size=not in_integers
    )


def rewrite(patch: Patch, form: str, limit: int) -> Sequence[Value]:
    node = patch.root
    inputs: list[Any] = list(node.inputs)
    op_type, domain, settings = node.op_type, node.domain, attributes(node)
    if form == WEIGHTS_ONLY:
        for position in weight_inputs(node):
            inputs[position] = _restored(patch, require(constant(inputs[position])))
    elif op_type == "LSTM":
        inputs += [None] * (8 - len(inputs))
        for position in (1, 2):
            integers, scale = _rounded(require(constant(inputs[position])), limit)
            inputs[position] = integers.swapaxes(1, 2)
            inputs += [scale, np.zeros(scale.shape, np.int8)]
        op_type, domain = "DynamicQuantizeLSTM", MICROSOFT
        settings.pop("layout", None)
    else:
        stored, step, zero = patch.multi_op("DynamicQuantizeLinear", operand(node), outputs=3)
        integers, scale = _rounded(require(constant(inputs[1])).T[None], limit)
        op_type, inputs = (
            "QAttention",
            [stored, integers[0].T, inputs[2], step, scale[0], optional_operand(node, 3), zero],
        )
    return patch.multi_op(op_type, *inputs, outputs=len(node.outputs), domain=domain, **settings)


def _rounded(weights: Array, limit: int) -> tuple[Array, Array]:
    """The integers, and a scale for each row, of [groups, rows, columns]."""
    levels = Levels.symmetric(weights, limit)
    return levels.nearest(weights).astype(np.int8), levels.scale[..., 0]


def _restored(patch: Patch, weights: Array) -> Value:
    """Bytes with a scale for each row and each column, which onnxruntime turns into floats at load."""
    matrices = weights.reshape(-1, *weights.shape[-2:])
    columns = Levels.symmetric(matrices.swapaxes(1, 2), 1).scale.swapaxes(1, 2)
    integers, rows = _rounded(matrices / columns, 127)
    floats = patch.op("Cast", patch.constant(integers.reshape(weights.shape)), to=DataType.FLOAT.value)
    floats = patch.op("Mul", floats, rows.reshape(*weights.shape[:-1], 1))
    return patch.op("Mul", floats, columns.reshape(*weights.shape[:-2], 1, -1))
