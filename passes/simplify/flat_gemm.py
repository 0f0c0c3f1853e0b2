"""A dense layer between a Reshape to rows and a Reshape back, as GPT-2's Conv1D is exported."""

from dataclasses import replace

from fuser import Node, Op, Patch, Value, dims, require, rule, rule_pass

from ..common.layers import Layer


@rule(Op("Reshape", Op("Gemm", Op("Reshape", "x"), name="gemm")))
def keep_leading_axes(patch: Patch, x: Value, gemm: Node) -> Value:
    """reshape(gemm(reshape(x, [-1, K]), W, b), [*leading, N]) = x @ W + b"""
    layer, shape = require(Layer.of(gemm)), require(dims(x))
    require(len(shape) > 2 and shape[-1] == layer.inputs)
    require(dims(patch.root.outputs[0]) == (*shape[:-1], layer.outputs))
    stored = None if layer.geometry.get("transB") else layer.stored
    return replace(layer, op_type="MatMul", x=x, geometry={}, stored=stored).build(patch)


PASS = rule_pass(
    "flat-gemm",
    "simplify",
    "Write a Gemm between two Reshapes as a MatMul, without them.",
    [keep_leading_axes],
)
