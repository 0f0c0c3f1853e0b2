"""Types and shapes, inferred node by node from the model's inputs and never taken from `value_info`."""

from fuser.shapes.inference import infer_model, infer_node, propagate, set_dims

__all__ = ["infer_model", "infer_node", "propagate", "set_dims"]
