"""What a model's inputs and outputs are for, as far as its graph shows."""

import re

import onnx_ir as ir

from fuser.graph.queries import (
    is_constant,
    is_op,
    name_of,
    operand,
    operands,
    rank,
    required_inputs,
    size_of,
    subgraphs,
    walk,
)

_PASSES_LOGITS_ON = (
    "Add",
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Transpose",
    "Cast",
    "Mul",
    "Div",
    "Tanh",
)
_MAKES_LOGITS = ("Gemm", "MatMul", "Conv", "GlobalAveragePool", "LogSoftmax", "MatMulNBits", "MatMulInteger")
_VOCABULARY_PADDING = 128
_CACHE_PREFIX = re.compile(r"^(past_key_values|past|present_key_values|present|new|cache)[._]?")


def may_be_logits(value: ir.Value) -> bool:
    """Whether a linear layer computes the value, with no activation after it."""
    node = value.producer()
    while node is not None and is_op(node, *_PASSES_LOGITS_ON):
        if is_op(node, "Tanh") and value.producer() is node:
            return False
        node = next((source for each in operands(node) if (source := each.producer())), None)
    if node is not None and is_op(node, "If"):
        return (
            may_be_logits(subgraphs(node)[0].outputs[value.index() or 0])
            if value.producer() is node
            else False
        )
    return node is not None and node.op_type in _MAKES_LOGITS


def vocabulary_logits(model: ir.Model) -> list[ir.Value]:
    """The outputs that score each row of the model's largest embedding table, as a language model's do."""
    if not any(
        value.dtype is not None and value.dtype.is_integer() for value in required_inputs(model.graph)
    ):
        return []
    lookups = (node for node in walk(model.graph) if node.op_type in ("Gather", "GatherBlockQuantized"))
    tables = [table for table in map(operand, lookups) if is_constant(table) and (rank(table) or 0) > 1]
    rows = max((size_of(table, 0) or 0 for table in tables), default=0)

    def width(value: ir.Value) -> int:
        declared = value.shape[-1] if value.shape else None
        return size_of(value, -1) or (declared if isinstance(declared, int) else 0)

    slack = min(_VOCABULARY_PADDING, rows // 100)
    return [
        value
        for value in model.graph.outputs
        if rows and abs(width(value) - rows) <= slack and may_be_logits(value)
    ]


def caches(model: ir.Model) -> dict[str, ir.Value]:
    """For each input that takes a decoder's cache, the output that the next step feeds to it."""

    def slot(value: ir.Value) -> str | None:
        name = name_of(value)
        return _CACHE_PREFIX.sub("", name) if _CACHE_PREFIX.match(name) else None

    outputs = {slot(value): value for value in model.graph.outputs if slot(value) is not None}
    return {name_of(value): outputs[slot(value)] for value in model.graph.inputs if slot(value) in outputs}
