"""What ONNX's schemas say about operators, so that rules need not care which opset spells what how."""

import re
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node

from fuser.errors import require
from fuser.graph.queries import constant, optional_operand, scalar, subgraphs

MICROSOFT = "com.microsoft"
"""The domain of onnxruntime's own operators."""

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Sum", "Mean", "Min", "Max", "Where"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor"),
)
"""The elementwise operators that broadcast all their inputs against each other."""
LINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul")

HALF = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, *HALF)

_QUANTIZED = re.compile(r"[qQ]uantize|Integer|NBits|Bnb4|^Q[A-Z]")
_SINGLES = {ir.AttributeType.INT, ir.AttributeType.STRING, ir.AttributeType.GRAPH}
_LISTS = {ir.AttributeType.INTS, ir.AttributeType.STRINGS, ir.AttributeType.GRAPHS}


@cache
def find_schema(op_type: str, version: int | None, domain: str = "") -> onnx.defs.OpSchema | None:
    """ONNX's schema of the operator in this opset, if it has one."""
    if version is None or not onnx.defs.has(op_type, version, domain):
        return None
    return onnx.defs.get_schema(op_type, version, domain)


@cache
def signature(op_type: str, version: int | None, domain: str = "") -> tuple[dict[str, int], dict[str, Any]]:
    """Each input's position, and each attribute's default (None if it has none)."""
    # onnxruntime has a LayerNormalization of its own in the opsets before ONNX's, with the same settings.
    schema = find_schema(
        op_type, max(version or 0, 17) if op_type == "LayerNormalization" else version, domain
    )
    if schema is None:
        return {}, {}
    defaults = {
        name: _plain(ir.serde.deserialize_attribute(attribute.default_value))
        if attribute.default_value.type
        else None
        for name, attribute in schema.attributes.items()
    }
    return {formal.name: index for index, formal in enumerate(schema.inputs)}, defaults


def argument(node: Node, name: str, default: Any = None) -> Any:
    """A setting as plain Python, whether this opset makes it an attribute or an input.

    An absent one is the schema's default, or else `default`. One that is computed at run time refuses
    the match.
    """
    if (attribute := node.attributes.data.get(name)) is not None:
        return _plain(attribute)
    positions, defaults = signature(node.op_type, node.version, node.domain)
    if name in positions and (value := optional_operand(node, positions[name])) is not None:
        return require(constant(value), f"its {name} is not constant").tolist()
    return default if defaults.get(name) is None else defaults[name]


def attributes(node: Node) -> dict[str, Any]:
    """The attributes that the node spells out, ready to hand to `Patch.op`."""
    return {name: _plain(attribute) for name, attribute in node.attributes.data.items()}


def attribute_key(node: Node) -> tuple[object, ...]:
    """A hashable that is equal only for equal attributes."""
    return tuple([(name, _hashable(attribute)) for name, attribute in sorted(node.attributes.data.items())])


def is_random(node: Node) -> bool:
    """Whether the node draws random numbers."""
    if node.op_type == "Dropout" and node.domain == "":
        training = optional_operand(node, 2)
        return training is not None and scalar(training) != 0
    return node.op_type in RANDOM and node.domain == ""


def is_quantized(node: Node) -> bool:
    """Whether the operator converts to or from integers with a scale, or computes on them."""
    return _QUANTIZED.search(node.op_type) is not None


def is_pure(node: Node) -> bool:
    """Whether equal inputs are known to give equal outputs."""
    known = find_schema(node.op_type, node.version, node.domain) is not None
    return known and not is_random(node) and all(is_pure(n) for body in subgraphs(node) for n in body)


def _plain(attribute: ir.Attr) -> Any:
    value = attribute.value
    return list(value) if isinstance(value, (tuple, list)) else value


def _hashable(attribute: ir.Attr) -> object:
    kind, value = attribute.type, attribute.value
    if kind in _SINGLES:
        return value
    if kind in _LISTS:
        return tuple(value)
    if kind in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
        return np.asarray(value, np.float32).tobytes()  # rounded as in a file, and 0.0 is not -0.0
    if kind == ir.AttributeType.TENSOR and value.dtype != ir.DataType.STRING:
        return value.dtype, value.shape.numpy(), value.tobytes()
    return ir.serde.serialize_attribute(attribute).SerializeToString()
