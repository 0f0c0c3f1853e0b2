"""Finds the nodes that meet a model's float inputs before anything has brought them to a known scale."""

from collections.abc import Callable, Iterable

from fuser import DataType, Model, Node, Value, is_op, operands, producer, rank, required_inputs

BOUNDED = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Sign", "Log", "Log1p")
"""Operators whose results have an ordinary scale, whatever their inputs are."""


def reached(start: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The nodes, and all that any number of steps lead to."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(step(pending.pop())) - found
        found |= new
        pending += new
    return found


def reading_raw_inputs(model: Model, is_layer: Callable[[Node], bool]) -> set[Node]:
    """The nodes from non-image inputs up to the first layers, where columns may be in any unit."""
    inputs = (value for value in required_inputs(model.graph) if (rank(value) or 0) < 4)
    return _downstream(
        inputs, lambda node: is_layer(node) or _rescales(node) or is_op(node, "BatchNormalization")
    )


def reading_unscaled_rows(model: Model) -> set[Node]:
    """The nodes from the inputs up to the first norms, where one row of a batch may dwarf the others."""
    return _downstream(required_inputs(model.graph), _rescales)


def _downstream(inputs: Iterable[Value], is_last: Callable[[Node], bool]) -> set[Node]:
    def readers(values: Iterable[Value]) -> list[Node]:
        floats = (each for each in values if (each.dtype or DataType.FLOAT).is_floating_point())
        return [user for value in floats for user in value.consumers()]

    return reached(readers(inputs), lambda node: [] if is_last(node) else readers(node.outputs))


def _rescales(node: Node) -> bool:
    """Whether the node is bounded, is a norm, or divides by a deviation as a spelled-out norm does."""
    if is_op(node, "Div", "Mul"):
        return any(
            producer(value, "Sqrt" if node.op_type == "Div" else "Reciprocal") for value in operands(node)
        )
    return is_op(node, *BOUNDED) or ("Normalization" in node.op_type and node.op_type != "BatchNormalization")
