"""Finds the nodes of a spelled-out norm, which onnxruntime fuses only while they are all there."""

from fuser import Node, Value, is_constant, operands, producer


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
