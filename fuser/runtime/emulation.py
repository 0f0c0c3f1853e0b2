"""Evaluates on the CPU provider what it cannot run, or runs too precisely to show overflow.

The emulation of a model computes every node in fp32 and then rounds each half result, as a GPU's kernels do.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from fuser import limits
from fuser.errors import RunError
from fuser.graph.editing import Builder, replace
from fuser.graph.names import clone
from fuser.graph.operators import HALF, MICROSOFT, argument
from fuser.graph.queries import defined_values, graphs, is_op, operand, operands, top_graphs, walk
from fuser.graph.shapes.declarations import contain_shared_names
from fuser.runtime.session import Feeds, Session, Settings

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


def needs_emulation(model: ir.Model) -> bool:
    return bool(half_types(model)) or any(map(_is_cuda_only, walk(model.graph)))


def emulation_of(model: ir.Model) -> ir.Model:
    """A copy for the CPU provider. It must be loaded as written: optimizations may remove the rounding."""
    copy = clone(model)
    for body in top_graphs(copy):
        for node in walk(body):
            _widen_attributes(node)
    for graph in list(graphs(copy.graph)):
        rounded = [(value, value.dtype) for value in _rounded_values(graph)]
        for value in defined_values(graph):
            _widen_value(value)
        for value, dtype in rounded:
            _round(copy, value, dtype)
        for node in list(filter(_is_cuda_only, graph)):
            _spell_out(node, copy)
    contain_shared_names(copy)
    return copy


class EmulatedSession(Session):
    """Runs the emulation of a model, but takes and returns the model's own types."""

    def __init__(self, model: ir.Model, settings: Settings, expose: Sequence[str] = ()) -> None:
        super().__init__(emulation_of(model), settings, expose)
        self._inputs = {value.name for value in model.graph.inputs if value.dtype in HALF}
        self._outputs = {v.name: v.dtype for v in defined_values(model.graph) if v.dtype in HALF}

    def prepared(self, feeds: Feeds) -> dict[str, Any]:
        wide = {
            name: _as(fed, DataType.FLOAT) if name in self._inputs else fed for name, fed in feeds.items()
        }
        return super().prepared(wide)

    def run(
        self, feeds: Feeds, seconds: float = limits.RUN_SECONDS, outputs: Sequence[str] = ()
    ) -> dict[str, Any]:
        found = super().run(feeds, seconds, outputs)
        return {name: _as(each, self._outputs.get(name)) for name, each in found.items()}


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
        if attribute.is_ref() or node.domain:
            continue
        if name in _TYPE_ATTRIBUTES and attribute.value in HALF:
            node.attributes[name] = ir.AttrInt64(name, DataType.FLOAT)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALF:
            node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))


def _round(model: ir.Model, value: Value, dtype: DataType | None) -> None:
    """Put a Cast to `dtype` and one back between the value's producer and all that read it."""
    source, builder = value.producer(), Builder(model, value)
    assert source is not None and source.graph is not None and dtype is not None
    replace(
        model, value, builder.op("Cast", builder.op("Cast", value, to=int(dtype)), to=int(DataType.FLOAT))
    )
    source.graph.insert_after(source, builder.nodes)


def _is_cuda_only(node: Node) -> bool:
    return node.domain == MICROSOFT and node.op_type in _CUDA_ONLY


def _spell_out(node: Node, model: ir.Model) -> None:
    """Replace a gated activation with its definition."""
    builder = Builder(model, node.outputs[0])

    def halves(value: Value) -> Sequence[Value]:
        count: dict[str, Any] = {"num_outputs": 2} if model.opset_imports[""] >= 18 else {}
        return builder.multi_op("Split", value, outputs=2, axis=-1, **count)

    if node.op_type == "BiasSplitGelu":
        up, gate = halves(builder.op("Add", *operands(node)))
        activated = builder.op("Gelu", gate, domain=MICROSOFT)
    else:
        if argument(node, "limit", 0) > 0 or argument(node, "activation_beta", 0):
            raise RunError("only CUDA runs a SwiGLU with a limit or an offset")
        gate, up = operands(node) if len(operands(node)) == 2 else halves(operand(node))
        activated = builder.op(
            "QuickGelu", gate, domain=MICROSOFT, alpha=argument(node, "activation_alpha", 1.0)
        )
    replace(model, node.outputs[0], builder.op("Mul", activated, up))
    assert node.graph is not None
    node.graph.insert_before(node, builder.nodes)
    node.graph.remove(node, safe=True)
