"""PRelu and LeakyRelu for a target that has no kernel for their type, as CUDA has none for bf16."""

from fuser import Node, Op, Patch, Value, argument, optional_operand, require, rule

from .signatures import RECTIFIERS


@rule(Op("|".join(RECTIFIERS), "x", name="node"))
def spell_out_rectifier(patch: Patch, x: Value, node: Node) -> Value:
    """prelu(x, slope) = relu(x) + slope * min(x, 0), which rounds alike since one term is always zero"""
    require(not patch.target.runs(node))
    slope = optional_operand(node, 1) or argument(node, "alpha")
    return patch.op("Add", patch.op("Relu", x), patch.op("Mul", patch.op("Min", x, 0.0), slope))
