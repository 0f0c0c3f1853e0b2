"""Evaluates on the CPU provider what it cannot run, or runs too precisely to show overflow.

The twin of a model computes every node in fp32 and then rounds each half result, as a GPU's kernels do.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from fuser.errors import RunError
from fuser.graph.names import Names, clone
from fuser.graph.operators import MICROSOFT, argument
from fuser.graph.queries import defined_values, graphs, is_op, name_of, operand, operands, walk
from fuser.runtime.session import Feeds, Session

HALF = (DataType.FLOAT16, DataType.BFLOAT16)
_CUDA_ONLY = ("BiasSplitGelu", "SwiGLU")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_NEVER_ROUND = (
    "Constant",
    "Reshape",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Split",
    "Slice",
    "Concat",
    "Relu",
)


def half_types(model: ir.Model) -> set[DataType]:
    found = {value.dtype for graph in graphs(model.graph) for value in defined_values(graph)}
    return {dtype for dtype in HALF if dtype in found}


def needs_twin(model: ir.Model) -> bool:
    return bool(half_types(model)) or any(map(_is_cuda_only, walk(model.graph)))


def twin_of(model: ir.Model) -> ir.Model:
    """It must be loaded as written: onnxruntime's optimizations may remove the rounding."""
    twin = clone(model)
    for graph in list(graphs(twin.graph)):
        rounded = [(value, value.dtype) for value in _rounded_values(graph)]
        for value in defined_values(graph):
            _widen_value(value)
        for value, dtype in rounded:
            _round(value, dtype, Names.of(twin))
        for node in list(filter(_is_cuda_only, graph)):
            _spell_out(node, twin)
    for body in (twin.graph, *(function.graph for function in twin.functions.values())):
        for node in walk(body):
            _widen_attributes(node)
    return twin


class TwinSession(Session):
    """Takes and returns the types of the model that it stands for."""

    def __init__(self, twin: Session, model: ir.Model) -> None:
        self.native, self.output_names, self._twin = twin.native, twin.output_names, twin
        self._inputs = {value.name for value in model.graph.inputs if value.dtype in HALF}
        self._outputs = {value.name: value.dtype for value in model.graph.outputs if value.dtype in HALF}

    def run(self, feeds: Feeds) -> dict[str, Any]:
        wide = {
            name: _as(fed, DataType.FLOAT) if name in self._inputs else fed for name, fed in feeds.items()
        }
        return {name: _as(found, self._outputs.get(name)) for name, found in self._twin.run(wide).items()}


def _as(numbers: Any, dtype: DataType | None) -> Any:
    if dtype is None or numbers is None:
        return numbers
    return (
        [_as(each, dtype) for each in numbers] if isinstance(numbers, list) else numbers.astype(dtype.numpy())
    )


def _rounded_values(graph: ir.Graph) -> Iterator[Value]:
    for node in graph:
        if not is_op(node, *_NEVER_ROUND):
            tensors = (
                value for value in node.outputs if value.name and isinstance(value.type, ir.TensorType)
            )
            yield from (value for value in tensors if value.dtype in HALF)


def _widen_value(value: Value) -> None:
    if value.type is not None and value.dtype in HALF:
        value.type = _widened_type(value.type)
        if value.const_value is not None:
            value.const_value = _widened(value.const_value)


def _widened_type(kind: Any) -> Any:
    return (
        ir.TensorType(DataType.FLOAT)
        if isinstance(kind, ir.TensorType)
        else type(kind)(_widened_type(kind.elem_type))
    )


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    def numbers() -> ir.TensorProtocol:
        return ir.tensor(np.asarray(tensor.numpy(), np.float32))

    return ir.LazyTensor(numbers, DataType.FLOAT, ir.Shape(tensor.shape.numpy()), name=tensor.name)


def _widen_attributes(node: Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.is_ref() or node.domain or node.meta.get("rounds"):
            continue
        if name in _TYPE_ATTRIBUTES and attribute.value in HALF:
            node.attributes[name] = ir.AttrInt64(name, DataType.FLOAT)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALF:
            node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))


def _round(value: Value, dtype: DataType | None, names: Names) -> None:
    """Put a Cast to `dtype` and one back between the value's producer and all that read it."""
    source = value.producer()
    assert source is not None and source.graph is not None and dtype is not None
    there = ir.node("Cast", [None], {"to": int(dtype)})
    back = ir.node("Cast", there.outputs, {"to": int(DataType.FLOAT)})
    there.meta["rounds"] = True
    there.outputs[0].name = names.fresh(name_of(value))
    _replace(value, back.outputs[0], names)
    there.replace_input_with(0, value)
    source.graph.insert_after(source, [there, back])


def _replace(old: Value, new: Value, names: Names) -> None:
    name = name_of(old)
    old.name = names.fresh(name)
    new.name, new.type, new.shape = name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _is_cuda_only(node: Node) -> bool:
    return node.domain == MICROSOFT and node.op_type in _CUDA_ONLY


def _spell_out(node: Node, model: ir.Model) -> None:
    """Replace a gated activation with its definition."""
    names, nodes = Names.of(model), []

    def ops(op_type: str, *inputs: Value, outputs: int = 1, domain: str = "", **settings: Any) -> list[Value]:
        results = [Value(name=names.fresh(name_of(node.outputs[0]))) for _ in range(outputs)]
        nodes.append(ir.node(op_type, inputs, settings, domain=domain, outputs=results))
        return results

    def halves(value: Value) -> list[Value]:
        count: dict[str, Any] = {"num_outputs": 2} if model.opset_imports[""] >= 18 else {}
        return ops("Split", value, outputs=2, axis=-1, **count)

    if node.op_type == "BiasSplitGelu":
        up, gate = halves(*ops("Add", *operands(node)))
        activated = ops("Gelu", gate, domain=MICROSOFT)
    else:
        if argument(node, "limit", 0) > 0 or argument(node, "activation_beta", 0):
            raise RunError("only CUDA runs a SwiGLU with a limit or an offset")
        gate, up = operands(node) if len(operands(node)) == 2 else halves(operand(node))
        activated = ops("QuickGelu", gate, domain=MICROSOFT, alpha=argument(node, "activation_alpha", 1.0))
    _replace(node.outputs[0], ops("Mul", *activated, up)[0], names)
    assert node.graph is not None
    node.graph.insert_before(node, nodes)
    node.graph.remove(node, safe=True)
