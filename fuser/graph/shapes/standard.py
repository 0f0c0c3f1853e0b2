"""ONNX's own inference for a single node, cached by what it depends on."""

from collections.abc import Hashable, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import Node, Value

from fuser.graph.operators import BROADCASTING, LINEAR, attribute_key
from fuser.graph.queries import Array, Dim, constant, dims
from fuser.graph.shapes.values import known_numbers

type PartialDims = tuple[Dim | None, ...]
type Inferred = tuple[ir.TypeProtocol | None, PartialDims | None]

_LARGEST_SETTING = 64  # elements; inference reads only small constants such as axes and scales
_BLIND_TO_DATA = frozenset({*BROADCASTING, *LINEAR, "BatchNormalization", "Cast", "Clip", "Concat", "Gather"})
_CACHE_LIMIT = 20_000
_cache: dict[Hashable, list[Inferred] | None] = {}


def infer_outputs(node: Node, schema: onnx.defs.OpSchema) -> list[Inferred] | None:
    """Each output's type and shape, or None if the node does not fit its schema."""
    aliases: dict[str, str] = {}  # symbols are renumbered so that equal layers share an entry
    shapes = [
        None
        if value is None or (shape := dims(value)) is None
        else tuple(d if isinstance(d, int) else aliases.setdefault(d, str(len(aliases))) for d in shape)
        for value in node.inputs
    ]
    reads_data = node.op_type not in _BLIND_TO_DATA
    inputs = tuple(None if value is None else _input_key(value, reads_data) for value in node.inputs)
    outputs = tuple(bool(value.name) for value in node.outputs)
    key = node.op_identifier(), node.version, attribute_key(node), inputs, tuple(shapes), outputs
    if key not in _cache:
        if len(_cache) > _CACHE_LIMIT:
            _cache.clear()
        _cache[key] = _ask_onnx(node, schema, shapes)
    if (found := _cache[key]) is None:
        return None
    symbols = {alias: symbol for symbol, alias in aliases.items()}
    return [
        (kind, shape and tuple(symbols.get(d) if isinstance(d, str) else d for d in shape))
        for kind, shape in found
    ]


def implied_types(node: Node, schema: onnx.defs.OpSchema, of_outputs: bool) -> list[ir.TensorType | None]:
    """The types that the node's inputs or outputs must have, since they share a type variable with an input.

    That is all there is to know behind a custom operator, whose outputs have no type.
    """

    def variables(formals: Sequence[Any], count: int) -> list[str | None]:
        padded = [*formals, *list(formals[-1:]) * count][:count]  # the last one may be variadic
        return [formal.type_str if formal.is_homogeneous else None for formal in padded]

    of_inputs = variables(schema.inputs, len(node.inputs))
    bound = {
        variable: value.type.dtype
        for variable, value in zip(of_inputs, node.inputs, strict=False)
        if variable and value is not None and isinstance(value.type, ir.TensorType)
    }
    wanted = variables(schema.outputs, len(node.outputs)) if of_outputs else of_inputs
    return [ir.TensorType(bound[variable]) if variable in bound else None for variable in wanted]


def _setting(value: Value) -> Array | None:
    """The numbers of an input that may decide an output's shape."""
    tensor = value.const_value
    if tensor is None:
        return known_numbers(value)
    array = constant(value) if len(tensor.shape) <= 1 and tensor.size <= _LARGEST_SETTING else None
    return array if array is not None and array.dtype.kind in "iuf" else None


def _input_key(value: Value, reads_data: bool) -> Hashable:
    kind = value.type
    numbers = _setting(value) if reads_data else None
    return (
        kind.dtype if type(kind) is ir.TensorType else repr(kind),
        None if numbers is None else numbers.tobytes(),
    )


def _ask_onnx(
    node: Node, schema: onnx.defs.OpSchema, shapes: list[tuple[Dim, ...] | None]
) -> list[Inferred] | None:
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.attribute.extend(ir.serde.serialize_attribute(a) for a in node.attributes.values())
    proto.output.extend(f"out{i}" if value.name else "" for i, value in enumerate(node.outputs))
    types, data = {"": onnx.TypeProto()}, {}
    for index, (value, shape) in enumerate(zip(node.inputs, shapes, strict=True)):
        proto.input.append(name := "" if value is None else f"in{index}")
        if value is None:
            continue
        if value.type is None:
            return [(kind, None) for kind in implied_types(node, schema, of_outputs=True)]
        if isinstance(value.type, ir.TensorType):
            types[name] = onnx.helper.make_tensor_type_proto(value.type.dtype, shape)
        else:
            types[name] = ir.serde.serialize_type(value.type)
        if node.op_type not in _BLIND_TO_DATA and (array := _setting(value)) is not None:
            data[name] = onnx.numpy_helper.from_array(array)
    opsets = [onnx.helper.make_opsetid(node.domain, node.version or 1)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError:
        return None
    return [_read(found.get(name, onnx.TypeProto())) for name in proto.output]


def _read(proto: onnx.TypeProto) -> Inferred:
    try:
        kind = ir.serde.deserialize_type_proto_for_type(proto)
    except ir.serde.SerdeError:  # onnx-ir has no map type
        return None, None
    if not proto.tensor_type.HasField("shape"):
        return kind, None
    return kind, tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in proto.tensor_type.shape.dim
    )
