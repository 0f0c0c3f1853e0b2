"""Which of a node's inputs and outputs change type when it computes in half."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from fuser import MICROSOFT, Context, DataType, Node, Value, find_schema, is_op, operands, subgraphs

FLOAT = ir.TensorType(DataType.FLOAT)
RECTIFIERS = ("PRelu", "LeakyRelu")
"""Where the target lacks these, they are spelled out."""


@dataclass(frozen=True)
class HalfSignature:
    """The positions that take the half type."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def computes_floats(node: Node) -> bool:
    """Whether the node turns float32 tensors into others. A type that an attribute sets stays as it is."""
    reads, writes = (any(value.type == FLOAT for value in side) for side in (operands(node), node.outputs))
    return reads and writes and not subgraphs(node) and not is_op(node, "Cast")


def half_signature(node: Node, half: DataType, context: Context) -> HalfSignature | None:
    """None if the schema or the target does not take the type.

    Statistics and settings that have a type variable of their own stay in fp32 if a kernel allows that.
    """
    inputs, outputs, able = _formals(node, half, context)
    read, written = _float_variables(inputs, node.inputs), _float_variables(outputs, node.outputs)
    if not read or not written or None in (value.type for value in operands(node)):
        return None
    data = {next(iter(read.values())), next(iter(written.values()))}
    if is_op(node, "Attention"):  # its schema lets V differ from Q and K, and its kernels do not
        data |= set(read.values()) & able
    for variables in (data, data | (set(read.values()) & able)):
        is_valid = variables <= able and variables <= set(read.values())
        if is_valid and _runs(node, dict.fromkeys(variables, half), half, context):
            positions = (frozenset(i for i, v in side.items() if v in variables) for side in (read, written))
            return HalfSignature(*positions)
    return None


def _formals(node: Node, half: DataType, context: Context) -> tuple[Sequence[str], Sequence[str], set[str]]:
    """The type variables of the inputs and of the outputs, and those that may be half."""
    kind = half.name.lower()
    if schema := find_schema(node.op_type, node.version, node.domain):
        able = {c.type_param_str for c in schema.type_constraints if f"tensor({kind})" in c.allowed_type_strs}
        return [each.type_str for each in schema.inputs], [each.type_str for each in schema.outputs], able
    kernels = context.target.kernels(node) if node.domain == MICROSOFT else ()
    able = {variable for kernel in kernels for variable, kinds in kernel.types.items() if kind in kinds}
    return (kernels[0].inputs, kernels[0].outputs, able) if kernels else ((), (), able)


def _float_variables(formals: Sequence[str], values: Sequence[Value | None]) -> dict[int, str]:
    return {
        index: formals[min(index, len(formals) - 1)]  # the last may be variadic
        for index, value in enumerate(values)
        if formals and value is not None and value.type == FLOAT
    }


def _runs(node: Node, changes: dict[str, DataType], half: DataType, context: Context) -> bool:
    target = context.target
    if target.runs(node, changes):
        return True
    parts = ("Relu", "Min", "Mul", "Add")
    return is_op(node, *RECTIFIERS) and all(target.supports(part, half, node.version or 1) for part in parts)
