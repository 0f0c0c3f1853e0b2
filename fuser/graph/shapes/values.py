"""Value propagation: what small integer tensors hold, so that computed shapes are as good as constant ones.

They are arrays of Python objects: a number, a symbol, or None for an element that is not known.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.errors import Refusal, require
from fuser.graph.meta import VALUES
from fuser.graph.operators import argument
from fuser.graph.queries import Array, Dim, constant, dims, is_constant, operand
from fuser.graph.shapes import symbols
from fuser.graph.shapes.movement import MOVEMENTS, Call, move

_MOST_ELEMENTS = 64
_RANGES = {
    ir.DataType.INT64: range(-(2**63), 2**63),
    ir.DataType.INT32: range(-(2**31), 2**31),  # lengths are taken to fit
    ir.DataType.BOOL: range(2),
}


def symbolic_values(value: Value | None) -> Array | None:
    """The elements of a small integer or boolean tensor, if any of them is known."""
    if value is None:
        return None
    found = VALUES.get(value)
    if found is None and is_constant(value) and _is_followed(value):
        found = require(constant(value)).astype(object)
    return found


def known_numbers(value: Value) -> Array | None:
    """A computed tensor's numbers, if they are the same on every run."""
    found = VALUES.get(value)
    if found is None or value.dtype is None or not all(isinstance(each, int) for each in found.flat):
        return None
    numbers: Array = found.astype(value.dtype.numpy())
    return numbers


def propagate_values(node: Node) -> None:
    """Add to what is known of the elements of a node's output, once its dimensions are inferred."""
    output = node.outputs[0]
    if node.domain or node.op_type not in _FOLLOWED or not _is_followed(output):
        return
    try:
        found = np.asarray(_evaluate(node), object)
    except Refusal:
        return
    allowed = _RANGES[require(output.dtype)]
    if found.shape != dims(output) or any(isinstance(n, int) and n not in allowed for n in found.flat):
        return
    if knowledge(found) > knowledge(VALUES.get(output)):
        VALUES.set(output, found)


def knowledge(elements: Any) -> int:
    """A score that rises whenever an element gets a name or a number."""
    if elements is None:
        return -1
    flat = elements.flat if isinstance(elements, np.ndarray) else elements
    return sum(2 if isinstance(each, int) else each is not None for each in flat)


def _is_followed(value: Value) -> bool:
    shape: Any = dims(value)
    if shape is None or value.dtype not in _RANGES:
        return False
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= _MOST_ELEMENTS


def _evaluate(node: Node) -> Any:
    if node.op_type == "Shape":
        return require(dims(operand(node)))[argument(node, "start") : argument(node, "end")]
    if node.op_type == "Size":
        return symbols.product(require(dims(operand(node))))
    inputs = [None if value is None else _elements(value) for value in node.inputs]
    if node.op_type in MOVEMENTS:
        return move(node, inputs)
    if node.op_type in _OTHERS:
        return _OTHERS[node.op_type](Call(node, inputs))
    require(not node.attributes.get("broadcast"))  # before opset 7 it was not numpy's
    function = _ELEMENTWISE[node.op_type]
    return np.frompyfunc(lambda *each: None if None in each else function(*each), len(inputs), 1)(*inputs)


def _elements(value: Value) -> Array:
    if (found := symbolic_values(value)) is not None:
        return found
    require(_is_followed(value))
    shape: Any = dims(value)
    return np.full(shape, None)


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Integer Div rounds towards zero."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None
    if symbols.at_least(a, 0) and symbols.at_least(b, 1):
        return symbols.floor_divide(a, b)
    return symbols.exact_quotient(a, b)


def _remainder(a: Dim, b: Dim) -> Dim | None:
    if not (symbols.at_least(a, 0) and symbols.at_least(b, 1)):
        return None
    return symbols.subtract(a, symbols.multiply(symbols.floor_divide(a, b), b))


def _less(a: Dim, b: Dim) -> bool | None:
    return False if symbols.at_least(a, b) else symbols.at_least(b, symbols.add(a, 1)) or None


def _equal(a: Dim, b: Dim) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _cast(call: Call) -> Any:
    if call.node.outputs[0].dtype == ir.DataType.BOOL:
        return np.frompyfunc(lambda n: None if n is None else _negated(_equal(n, 0)), 1, 1)(call.data)
    return np.frompyfunc(lambda n: int(n) if isinstance(n, bool) else n, 1, 1)(call.data)


def _fill(call: Call) -> Array:
    return np.full(call.setting("input"), call.setting("value").numpy().item(), object)


def _range(call: Call) -> Any:
    bounds = [np.ravel(call.setting(name)).item() for name in ("start", "limit", "delta")]
    require(bounds[2] != 0)
    return list(range(*bounds))


def _where(call: Call) -> Any:
    return np.frompyfunc(lambda c, a, b: a if c or a == b else None if c is None else b, 3, 1)(*call.inputs)


def _product(call: Call) -> Array:
    shape: Any = dims(call.node.outputs[0])
    require(math.prod(shape) == 1 and knowledge(call.data) > 0 and None not in call.data.ravel().tolist())
    return np.array([symbols.product(call.data.flat)], object).reshape(shape)


_ELEMENTWISE: dict[str, Callable[..., Dim | None]] = {
    "Add": symbols.add,
    "Sub": symbols.subtract,
    "Mul": symbols.multiply,
    "Div": _divide,
    "Mod": _remainder,
    "Neg": lambda a: symbols.multiply(a, -1),
    "Max": lambda *sizes: reduce(symbols.maximum, sizes),
    "Min": lambda *sizes: reduce(symbols.minimum, sizes),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _negated(_less(b, a)),
    "GreaterOrEqual": lambda a, b: _negated(_less(a, b)),
    "Not": _negated,
    "And": lambda a, b: a and b,
    "Or": lambda a, b: a or b,
}
_OTHERS: dict[str, Callable[[Call], Any]] = {
    "Cast": _cast,
    "ConstantOfShape": _fill,
    "Range": _range,
    "ReduceProd": _product,
    "Where": _where,
}
_FOLLOWED = frozenset({"Shape", "Size", *MOVEMENTS, *_ELEMENTWISE, *_OTHERS})
