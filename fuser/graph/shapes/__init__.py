"""Types and shapes, inferred node by node from the model's inputs and never taken from `value_info`."""

from fuser.graph.shapes.inference import (
    infer_model as infer_model,
    infer_node as infer_node,
    inherit_facts as inherit_facts,
    propagate as propagate,
    set_dims as set_dims,
)
