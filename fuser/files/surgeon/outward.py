"""From the working graph to graphsurgeon's."""

from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
from onnx_graphsurgeon.ir.tensor import LazyValues

from fuser.graph.queries import Array, dims, name_of

_KINDS = ir.AttributeType
_PLAIN = (_KINDS.FLOAT, _KINDS.INT, _KINDS.STRING, _KINDS.FLOATS, _KINDS.INTS, _KINDS.STRINGS)


class StoredValues(LazyValues):  # type: ignore[misc]
    """Weights that are copied only if the function looks at them."""

    def __init__(self, source: ir.TensorProtocol) -> None:
        self.source, self.nbytes = source, source.nbytes
        self.shape, self.dtype = source.shape.numpy(), source.dtype.numpy()

    def load(self) -> Array:
        return np.array(self.source.numpy())

    @property
    def tensor(self) -> onnx.TensorProto:
        """For graphsurgeon's own export, which its `fold_constants` uses."""
        return onnx.numpy_helper.from_array(self.source.numpy())


class Origins:
    """What each graphsurgeon object was made from. They compare by name, so this goes by identity."""

    def __init__(self) -> None:
        self._sources: dict[int, tuple[object, Any]] = {}

    def remember(self, made: Any, source: object) -> Any:
        self._sources[id(made)] = made, source
        return made

    def of(self, made: object) -> Any:
        return self._sources.get(id(made), (None, None))[1]


def plain_attribute(attribute: ir.Attr) -> Any:
    """Its Python value; or the attribute itself, to be handed back untouched, if graphsurgeon has none."""
    if attribute.type not in _PLAIN:
        return attribute
    return list(attribute.value) if isinstance(attribute.value, list | tuple) else attribute.value


class Outward:
    """Converts a working graph to a graphsurgeon graph, and records each object's origin."""

    def __init__(self, model: ir.Model) -> None:
        self.origins = Origins()
        self._opsets = model.opset_imports
        self._tensors: dict[ir.Value, gs.Tensor] = {}

    def graph(self, graph: ir.Graph) -> gs.Graph:
        """Convert a graph. An initializer that a caller may override becomes an input, not a constant."""
        made = gs.Graph(
            nodes=[self._node(node) for node in graph],
            inputs=[self._tensor(value) for value in graph.inputs],
            outputs=[self._tensor(value) for value in graph.outputs],
            name=graph.name,
            doc_string=graph.doc_string,
            opset=self._opsets.get(""),
            import_domains=[onnx.helper.make_opsetid(*each) for each in self._opsets.items()],
            ir_version=onnx.helper.find_min_ir_version_for(
                [onnx.helper.make_opsetid("", max(9, self._opsets.get("", 0)))], ignore_unknown=True
            ),
        )
        return self.origins.remember(made, graph)

    def _node(self, node: ir.Node) -> gs.Node:
        made = gs.Node(
            node.op_type,
            node.name,
            {name: self._attribute(each) for name, each in node.attributes.items()},
            [self._tensor(value) for value in node.inputs],
            [self._tensor(value) for value in node.outputs],
            node.domain or None,
        )
        return self.origins.remember(made, node)

    def _attribute(self, attribute: ir.Attr) -> Any:
        if attribute.type == _KINDS.GRAPH:
            return self.graph(attribute.value)
        if attribute.type == _KINDS.TENSOR:
            return gs.Constant(attribute.value.name or "", StoredValues(attribute.value))
        return plain_attribute(attribute)

    def _tensor(self, value: ir.Value | None) -> gs.Tensor:
        if value is None or not value.name:
            return gs.Variable.empty()
        if value not in self._tensors:
            if value.const_value is not None and value.is_initializer() and not value.is_graph_input():
                made = gs.Constant(name_of(value), StoredValues(value.const_value))
            else:
                dtype = value.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.dtype else None
                shape = dims(value)
                made = gs.Variable(name_of(value), dtype, None if shape is None else list(shape))
            self._tensors[value] = self.origins.remember(made, value)
        return self._tensors[value]
