"""Spells out onnxruntime's fused layers, whose weights quantization would not find."""

from collections.abc import Sequence

from fuser import (
    MICROSOFT,
    Array,
    Const,
    Op,
    Patch,
    Value,
    attributes,
    optional_operand,
    require,
    rule,
    rule_pass,
)

from ..common.activations import Activation

_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Clip": ("min", "max")}
_PLAIN = ("Relu", "Sigmoid", "Tanh", "HardSwish")


@rule(Op("FusedConv", "x", domain=MICROSOFT))
def unfuse_conv(patch: Patch, x: Value) -> Value:
    """FusedConv(x, w, b, z) = activation(Conv(x, w, b) + z)"""
    settings = attributes(patch.root)
    activation, numbers = settings.pop("activation", ""), settings.pop("activation_params", [])
    result = patch.op("Conv", x, *patch.root.inputs[1:3], **settings)
    residual = optional_operand(patch.root, 3)
    return _activated(patch, patch.op("Add", result, residual) if residual else result, activation, numbers)


@rule(Op("FusedGemm", domain=MICROSOFT))
def unfuse_gemm(patch: Patch) -> Value:
    settings = attributes(patch.root)
    activation = settings.pop("activation", "")
    numbers = [
        settings.pop(name)
        for name in ("activation_alpha", "activation_beta", "activation_gamma")
        if name in settings
    ]
    return _activated(patch, patch.op("Gemm", *patch.root.inputs, **settings), activation, numbers)


@rule(Op("FusedMatMul", "x", Const("weights"), domain=MICROSOFT))
def unfuse_matmul(patch: Patch, x: Value, weights: Array) -> Value:
    settings = attributes(patch.root)
    require(
        weights.ndim == 2 and not any(settings.get(name) for name in ("transA", "transBatchA", "transBatchB"))
    )
    weights = (weights.T if settings.get("transB") else weights) * settings.get("alpha", 1.0)
    return patch.op("MatMul", x, patch.constant(weights, x.dtype))


def _activated(patch: Patch, x: Value, activation: str, numbers: Sequence[float]) -> Value:
    if not activation:
        return x
    names = _PARAMETERS.get(activation, ())
    require(activation in _PLAIN or len(names) == len(numbers) > 0)
    return Activation(activation, x, dict(zip(names, numbers, strict=False))).build(patch, x)


PASS = rule_pass(
    "unfuse",
    "simplify",
    "Spell out FusedConv, FusedGemm and FusedMatMul, so that they can be quantized.",
    [unfuse_conv, unfuse_gemm, unfuse_matmul],
    precisions=("int8", "int4"),
)
