"""Changes numbers in their last bits, to show how much of a difference float rounding alone explains."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.graph.names import clone
from fuser.graph.queries import Array, graphs, is_op
from fuser.runtime import Feeds

_STEP = np.float32(1 + 2**-21)
_FEW = 8  # elements; a tensor this small may hold settings, such as scales or limits


def nudged_model(model: ir.Model) -> ir.Model:
    """A temporary copy, whose float32 weights are made only as they are read."""
    twin = clone(model)
    for graph in graphs(twin.graph):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = _nudged_tensor(value.const_value)
        for node in graph:
            if is_op(node, "Constant") and "value" in node.attributes:
                node.attributes["value"] = ir.AttrTensor(
                    "value", _nudged_tensor(node.attributes["value"].value)
                )
    return twin


def nudged_feeds(feeds: Feeds) -> Feeds:
    return {name: _nudged(fed) if _is_data(fed) else fed for name, fed in feeds.items()}


def _is_data(fed: Any) -> bool:
    return isinstance(fed, np.ndarray) and fed.dtype == np.float32 and fed.size > _FEW


def _nudged_tensor(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if tensor.dtype != ir.DataType.FLOAT or tensor.size <= _FEW:
        return tensor
    return ir.LazyTensor(partial(_read_nudged, tensor), tensor.dtype, ir.Shape(tensor.shape.numpy()))


def _read_nudged(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(_nudged(tensor.numpy()))


def _nudged(array: Array) -> Array:
    """Whole numbers stay, since they may be ids or masks."""
    chosen = np.random.default_rng(0).integers(2, size=array.shape, dtype=bool) & (array != np.trunc(array))
    return np.multiply(array, _STEP, out=array.copy(), where=chosen)
