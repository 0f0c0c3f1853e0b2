"""Between ONNX's protos and the working graph."""

import onnx
import onnx_ir as ir

from fuser.graph import walk
from fuser.names import Names
from fuser.operators import find_schema
from fuser.shapes import infer_model


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """A working graph: sorted, uniquely named and with inferred shapes. `proto` is not changed."""
    model = ir.serde.deserialize_model(proto)
    if model.ir_version < 4:  # these had to list their weights as inputs
        freeze_weights(model)
        model.ir_version = 4
    model.graph.sort()
    Names.of(model)
    for node in walk(model.graph):
        if find_schema(node.op_type, model.opset_imports.get(node.domain), node.domain):
            for value in node.outputs:
                if not value.is_graph_output():
                    value.shape = None  # may be stale
    infer_model(model)
    return model


def freeze_weights(model: ir.Model) -> None:
    for value in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(value)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    worth_keeping = [
        info
        for info in proto.graph.value_info
        if info.name not in model.graph.initializers
        and (info.type.tensor_type.HasField("shape") or info.doc_string or info.metadata_props)
    ]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(worth_keeping)
    return proto
