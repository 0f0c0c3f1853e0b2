"""What shape inference knows of a small model."""

import re

from fuser.files import from_proto
from fuser.graph.queries import defined_values
from fuser.graph.shapes import infer_model
from tests.support import parse


def model_of(inputs, nodes, opset=17, **weights):
    """Its output is `y`, of which nothing is declared. Weights that the nodes don't name are left out."""
    words = re.findall(r"\w+", nodes)
    return parse(f"({inputs}) => (y) {{ {nodes} }}", opset, **{k: weights[k] for k in weights if k in words})


def inferred(model):
    """The values of the main graph, by name."""
    infer_model(working := from_proto(model))
    return {value.name: value for value in defined_values(working.graph)}
