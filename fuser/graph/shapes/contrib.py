"""Types and shapes of onnxruntime's own operators, which ONNX has no schemas for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import require
from fuser.graph.meta import DIMS
from fuser.graph.operators import MICROSOFT, argument, find_schema
from fuser.graph.queries import Dim, dims, optional_operand
from fuser.graph.shapes.standard import Inferred

_ANY_OPSET = 17


class _Like(NamedTuple):
    """An operator whose first output is shaped like a standard one's."""

    op_type: str
    inputs: Sequence[int]
    typed_by: int = 0
    """The input that has the output's type."""


_SHAPED_LIKE = {
    "FusedConv": _Like("Conv", (0, 1)),
    "FusedGemm": _Like("Gemm", (0, 1)),
    "DynamicQuantizeMatMul": _Like("MatMul", (0, 1)),
    "MatMulIntegerToFloat": _Like("MatMul", (0, 1), typed_by=2),
    "SwiGLU": _Like("Identity", (0,)),
    "QLinearAdd": _Like("Add", (0, 3)),
    "QLinearMul": _Like("Mul", (0, 3)),
    "DequantizeLinear": _Like("Identity", (0,), typed_by=1),
    "QuantizeLinear": _Like("Identity", (0,), typed_by=2),
}
"""Operators that the package onnx-shape-inference lacks, or whose broadcasting needs our symbols."""


def infer_contrib(node: Node, infer_standard: Callable[[Node], bool]) -> list[Inferred]:
    """Each output's type and shape, as far as they are known."""
    if node.domain not in ("", MICROSOFT) or not node.inputs:
        return []
    if node.op_type == "SwiGLU" and len(node.inputs) == 1:  # it halves its input, as BiasSplitGelu does
        kind, shape = _as_standard(node, _SHAPED_LIKE["SwiGLU"], infer_standard)
        return [(kind, shape and (*shape[:-1], shape[-1] // 2 if isinstance(shape[-1], int) else None))]
    if node.domain and (like := _SHAPED_LIKE.get(node.op_type)):
        return [_as_standard(node, like, infer_standard)]
    if node.op_type == "GatherBlockQuantized":
        return [_gathered_blocks(node, infer_standard)]
    found = _by_library(node)
    # The length of a returned cache may depend on numbers, as where one buffer serves past and present.
    is_attention = "Attention" in node.op_type
    return [
        (kind, shape and (None,) * len(shape) if is_attention and i else shape)
        for i, (kind, shape) in enumerate(found)
    ]


def _as_standard(node: Node, like: _Like, infer_standard: Callable[[Node], bool]) -> Inferred:
    schema = require(find_schema(like.op_type, _ANY_OPSET))
    inputs = [Value(name=str(index), type=ir.TensorType(ir.DataType.FLOAT)) for index in like.inputs]
    for value, index in zip(inputs, like.inputs, strict=True):
        DIMS.set(value, dims(given) if (given := optional_operand(node, index)) else None)
    if like.op_type == "Gather":
        inputs[1].type = ir.TensorType(ir.DataType.INT64)
    attributes = [each for name, each in node.attributes.items() if name in schema.attributes]
    result = Value(name=node.outputs[0].name)
    infer_standard(Node("", like.op_type, inputs, attributes, outputs=[result], version=_ANY_OPSET))
    typed = optional_operand(node, like.typed_by)
    return typed.type if typed else None, dims(result)


def _gathered_blocks(node: Node, infer_standard: Callable[[Node], bool]) -> Inferred:
    """Infer GatherBlockQuantized, whose uint8 table may pack several numbers a byte along the last axis."""
    kind, shape = _as_standard(node, _Like("Gather", (0, 1), typed_by=2), infer_standard)
    is_packed = (table := node.inputs[0]) is not None and table.dtype == ir.DataType.UINT8
    if not shape or not isinstance(shape[-1], int) or argument(node, "gather_axis"):
        return kind, None
    return kind, (*shape[:-1], shape[-1] * (8 // argument(node, "bits", 4) if is_packed else 1))


def _by_library(node: Node) -> list[Inferred]:
    """Run the library's rule on a copy with plain symbols. Sizes that it derives count as unknown."""
    import onnx_shape_inference as library

    library.registry.collect()
    version = node.version or 1
    if (rule := library.registry.get(node.domain, node.op_type, version)) is None:
        return []
    aliases: dict[Dim, str] = {}

    def copied(value: Value) -> Value:
        shape = dims(value)
        sizes = [d if isinstance(d, int) else aliases.setdefault(d, f"s{len(aliases)}") for d in shape or ()]
        return Value(name=value.name, type=value.type, shape=None if shape is None else ir.Shape(sizes))

    inputs, outputs = [v and copied(v) for v in node.inputs], [Value(name=v.name) for v in node.outputs]
    try:
        rule(
            library.ShapeInferenceContext({node.domain: version}),
            Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs),
        )
    except ValueError, IndexError, TypeError:
        return []
    symbols = {alias: symbol for symbol, alias in aliases.items()}
    return [
        (
            v.type,
            None
            if v.shape is None
            else tuple(d if isinstance(d, int) else symbols.get(d.value or "") for d in v.shape),
        )
        for v in outputs
    ]
