"""Writes onnxruntime's FusedConv: activation(conv(x, W, b) + z)."""

import numpy as np

from fuser import MICROSOFT, Node, Patch, Value, attributes, optional_operand, producer, require, size_of

from .activations import Activation
from .biased import float_layer, take_layer

_LARGEST = float(np.finfo(np.float32).max)
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
_UNSTATED = {"min": -_LARGEST, "max": _LARGEST, "alpha": 1 / 6, "beta": 0.5}


def take_conv(patch: Patch, value: Value) -> Node:
    """The Conv, or the FusedConv with no activation yet, that computes the value."""
    require(patch.supports("FusedConv", value.dtype, MICROSOFT))
    node = require(value.producer())
    if (node.domain, node.op_type) == (MICROSOFT, "FusedConv"):
        require("activation" not in node.attributes)
    elif not producer(value, "Conv"):
        return require(take_layer(patch, value, "Conv").build(patch).producer())
    patch.take(float_layer(node))
    return node


def with_activation(patch: Patch, activation: Activation) -> Value:
    kinds = _PARAMETERS if patch.target.is_cpu else ("Relu",)
    require(activation.kind in kinds)
    conv = take_conv(patch, activation.x)
    patch.take(*activation.nodes)
    stated = {name: number for name, number in activation.settings.items() if number is not None}
    parameters = [float((_UNSTATED | stated)[name]) for name in _PARAMETERS[activation.kind]]
    require(activation.kind != "Clip" or parameters[0] <= parameters[1], "the bounds cross")
    settings = attributes(conv) | ({"activation_params": parameters} if parameters else {})
    fused = patch.op("FusedConv", *conv.inputs, domain=MICROSOFT, activation=activation.kind, **settings)
    return fused


def with_residual(patch: Patch, conv: Node, residual: Value) -> Value:
    require(optional_operand(conv, 3) is None)
    # Without a bias before its fourth input, the node is left out of the blocked layout.
    bias = optional_operand(conv, 2) or np.zeros(require(size_of(residual, 1)))
    fused = patch.op("FusedConv", *conv.inputs[:2], bias, residual, domain=MICROSOFT, **attributes(conv))
    return fused
