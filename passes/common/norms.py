"""Finds the nodes of a spelled-out norm, which onnxruntime fuses only while they are all there."""

from fuser import (
    AnyOf,
    Const,
    Node,
    Op,
    Value,
    argument,
    is_constant,
    operand,
    operands,
    producer,
    rank,
    require,
)


def normalized(y: Op | str) -> tuple[Op, Op]:
    """The patterns of y / sqrt(mean(y ** 2) + epsilon), which bind `mean_square` and `epsilon`."""
    mean_square = Op("ReduceMean", AnyOf(Op("Pow", y, 2.0), Op("Mul", y, y)), name="mean_square")
    spread = Op("Sqrt", Op("Add", mean_square, Const("epsilon")))
    inverse = AnyOf(Op("Reciprocal", spread), Op("Div", 1.0, spread))
    return Op("Div", y, spread), Op("Mul", y, inverse)


def is_over_last_axis(mean: Node) -> bool:
    last = require(rank(operand(mean))) - 1
    return argument(mean, "axes") in ([-1], [last]) and bool(argument(mean, "keepdims"))


def is_centred(x: Value) -> bool:
    """Whether a mean has been subtracted, which makes an RMSNorm of x a LayerNorm."""
    subtract = producer(x, "Sub")
    return bool(subtract and producer(subtract.inputs[1], "ReduceMean"))


def is_part_of_norm(node: Node) -> bool:
    """Whether the node is the scale or the shift in `x / sqrt(mean(...) + epsilon) * scale + shift`."""
    scale = producer(_variable(node), "Mul") if node.op_type == "Add" else node
    if scale is None or scale.op_type != "Mul":
        return False
    division = producer(_variable(scale), "Div")
    root = division and producer(division.inputs[1], "Sqrt")
    padded = root and producer(root.inputs[0], "Add")
    return bool(padded and producer(_variable(padded), "ReduceMean"))


def _variable(node: Node) -> Value | None:
    """The one input that is not constant."""
    found = [value for value in operands(node) if not is_constant(value)]
    return found[0] if len(found) == 1 else None
