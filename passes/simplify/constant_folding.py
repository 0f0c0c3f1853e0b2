"""Nodes whose inputs are all constant, computed once and for all."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser import (
    MOVEMENTS,
    Array,
    DataType,
    Node,
    Patch,
    Value,
    constant,
    dims,
    is_constant,
    is_op,
    is_private,
    is_pure,
    is_used,
    move,
    name_of,
    operands,
    require,
    rule,
    rule_pass,
    subgraphs,
    users,
)

_FREE_BYTES = 1024  # a result this small costs hardly more than its node
_LARGEST_COPY = 2**24  # bytes; a larger result stays a view of the weight that it rearranges
_LONGEST_FORMULA = 32  # nodes
_GROWS = "the file would grow"
_PLAIN_TYPES = {dtype for dtype in DataType if 1 <= dtype <= 13 and dtype != DataType.STRING}
_ROUNDED_ALIKE_EVERYWHERE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
}


def _has_constant_inputs(node: Node) -> bool:
    for value in node.inputs:
        if value is not None and not is_constant(value):
            return False
    return any(node.inputs)


def _may_fold(node: Node) -> bool:
    # DequantizeLinear's place in the graph is what makes a model 8-bit.
    plain = is_pure(node) and not subgraphs(node) and not is_op(node, "Identity", "DequantizeLinear")
    return plain and all(
        isinstance(value.type, ir.TensorType) and value.dtype != DataType.STRING
        for value in filter(is_used, node.outputs)
    )


@rule(None, where=_has_constant_inputs)
def fold_constants(patch: Patch) -> dict[Value, Value]:
    node = patch.root
    outputs = [value for value in node.outputs if is_used(value)]
    require(bool(outputs) and _may_fold(node))
    allowance = _allowance([node]) or _allowance(_constant_formula(node))
    require(allowance > 0, _GROWS)
    require(_PLAIN_TYPES.issuperset(value.dtype for value in outputs) or _moves_weights(node))
    results = _compute(patch, node, outputs)
    require(sum(result.nbytes for result in results) <= allowance, _GROWS)
    return {
        old: patch.tensor(ir.Tensor(np.asarray(new, order="C" if new.nbytes <= _LARGEST_COPY else "K")))
        for old, new in zip(outputs, results, strict=True)
    }


def _moves_weights(node: Node) -> bool:
    return is_op(node, *MOVEMENTS) and node.outputs[0].dtype == DataType.BFLOAT16


def _allowance(nodes: Collection[Node]) -> float:
    """The bytes that folding all these nodes sets free, or 0 if their results would take more."""
    freed = {v for node in nodes for v in operands(node) if is_constant(v) and is_private(v, nodes)}
    allowance = _FREE_BYTES + sum(map(_expected_bytes, freed))
    results = [value for node in nodes for value in node.outputs if is_used(value)]
    kept = sum(_expected_bytes(value) for value in results if not is_private(value, nodes))
    return allowance if max([kept, *map(_expected_bytes, results)]) <= allowance else 0


def _constant_formula(root: Node) -> set[Node]:
    """The foldable nodes around one, as in w * sigmoid(w), where no single fold frees w."""
    found: set[Node] = set()
    pending = [root]
    while pending and len(found) < _LONGEST_FORMULA:
        node = pending.pop()
        inputs = operands(node)
        if node in found or not all(is_constant(v) or v.producer() in found for v in inputs):
            continue
        if _may_fold(node):
            found.add(node)
            weights = [value for value in inputs if _expected_bytes(value) > _FREE_BYTES]
            for value in (*weights, *node.outputs):
                pending += islice(users(value), _LONGEST_FORMULA)
    return found


def _expected_bytes(value: Value) -> float:
    shape, dtype = dims(value) or (), require(value.dtype)
    require(dtype != DataType.STRING)
    return math.prod(size for size in shape if isinstance(size, int)) * dtype.itemsize


def _compute(patch: Patch, node: Node, outputs: Sequence[Value]) -> list[Array]:
    inputs, dtype = [constant(value) for value in node.inputs], outputs[0].dtype
    if is_op(node, *MOVEMENTS):
        return [move(node, inputs)]
    if dtype in (DataType.FLOAT, DataType.DOUBLE) and dims(outputs[0]) is not None:
        with np.errstate(all="ignore"):
            if is_op(node, *_ROUNDED_ALIKE_EVERYWHERE) and "axis" not in node.attributes:
                return [np.asarray(_ROUNDED_ALIKE_EVERYWHERE[node.op_type](*inputs))]
            if is_op(node, "Cast") and operands(node)[0].dtype in _PLAIN_TYPES:
                return [require(inputs[0]).astype(dtype.numpy())]
    return _run(patch, node, outputs)


def _run(patch: Patch, node: Node, outputs: Sequence[Value]) -> list[Array]:
    require(_PLAIN_TYPES.issuperset(value.dtype for value in operands(node)))
    if is_op(node, "Div", "Mod") and (divisor := require(constant(node.inputs[1]))).dtype.kind != "f":
        require(divisor.all(), "it divides by zero")
    found = patch.evaluate(node)
    return [found[name_of(value)] for value in outputs]


PASS = rule_pass("constant-folding", "simplify", "Compute what depends on constants alone.", [fold_constants])
