"""Gelu as one of onnxruntime's own operators, which every opset can hold."""

from fuser import MICROSOFT, Patch, Value, operand

from .activations import Activation

ENDS = "Gelu|Mul|Div|Add"
"""The standard operators that a Gelu can end in."""


def gelu_ending_at(value: Value) -> Activation | None:
    """The Gelu that computes the value, in any spelling or as onnxruntime's operator."""
    node = value.producer()
    if node is not None and node.domain == MICROSOFT and len(node.inputs) == 1:
        approximate = {"Gelu": "none", "FastGelu": "tanh"}.get(node.op_type)
        return (
            Activation("Gelu", operand(node), {"approximate": approximate}, (node,)) if approximate else None
        )
    found = Activation.ending_at(value)
    return found if found and found.kind == "Gelu" else None


def fused_gelu(patch: Patch, gelu: Activation, x: Value, bias: Value | None = None) -> Value:
    """gelu(x + bias), for a bias along the last axis."""
    exact = gelu.settings["approximate"] == "none"
    op_type = "FastGelu" if not exact else "Gelu" if bias is None else "BiasGelu"
    return patch.op(op_type, x, bias, domain=MICROSOFT)
