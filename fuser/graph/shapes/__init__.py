"""Types and shapes, inferred node by node from the model's inputs and never taken from `value_info`."""

from fuser.graph.shapes.inference import infer_model, infer_node, inherit_facts, propagate, set_dims
from fuser.graph.shapes.movement import MOVEMENTS, move, slice_of
from fuser.graph.shapes.symbols import at_least, broadcast_shapes
from fuser.graph.shapes.values import contents, known_numbers

__all__ = [
    "MOVEMENTS",
    "at_least",
    "broadcast_shapes",
    "contents",
    "infer_model",
    "infer_node",
    "inherit_facts",
    "known_numbers",
    "move",
    "propagate",
    "set_dims",
    "slice_of",
]
