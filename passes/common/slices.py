"""Reads a Slice with constant bounds."""

from fuser import Node, argument, operand, rank, require

type Bounds = tuple[int, int, int]


def cuts_of(node: Node) -> dict[int, Bounds]:
    """Start, end and step by axis."""
    starts, ends = argument(node, "starts"), argument(node, "ends")
    axes, steps = argument(node, "axes", range(len(starts))), argument(node, "steps", [1] * len(starts))
    axes = [axis if axis >= 0 else axis + require(rank(operand(node))) for axis in axes]
    return dict(zip(axes, zip(starts, ends, steps, strict=False), strict=False))
