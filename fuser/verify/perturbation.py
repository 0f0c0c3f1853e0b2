"""Changes a model's numbers in their last bits, to show which answers float rounding alone can move."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.graph.editing import Builder, replace
from fuser.graph.names import clone
from fuser.graph.operators import FLOATS, HALF
from fuser.graph.queries import Array, graphs, is_op
from fuser.runtime import Feeds

_WEIGHT_STEP, _DATA_STEP = 2.0**-16, 2.0**-21
"""Relative steps. A matrix's is larger, to mimic the rounding of long sums; others may be exact offsets."""
_HALF_STEPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_FEW = 8  # elements; a vector this short may hold settings, such as scales or limits
_SATURATING = ("Sigmoid", "Tanh", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Softplus", "Mish", "Elu")
_ABSOLUTE_ERROR = 2.0**-23
"""By how much onnxruntime's kernels for those operators err, however small their result is."""


@dataclass(frozen=True)
class Perturbation:
    """Seeded noise in the last bits. Number 2n + 1 negates 2n, so that one of them tips each near tie."""

    number: int

    def of_model(self, model: ir.Model) -> ir.Model:
        """A temporary copy, whose weights are made only as they are read."""
        copy = clone(model)
        for graph in list(graphs(copy.graph)):
            for value in graph.initializers.values():
                if value.const_value is not None:
                    value.const_value = self._tensor(value.const_value)
            for node in list(graph):
                if is_op(node, "Constant") and "value" in node.attributes:
                    node.attributes["value"] = ir.AttrTensor(
                        "value", self._tensor(node.attributes["value"].value)
                    )
                elif is_op(node, *_SATURATING) and node.outputs[0].dtype == ir.DataType.FLOAT:
                    builder = Builder(copy, result := node.outputs[0])
                    # Of two sizes, since the kernel's own error may cancel one.
                    error = builder.op(
                        "Constant", value=ir.tensor(np.float32(_ABSOLUTE_ERROR * (1 + self.number % 2)))
                    )
                    replace(copy, result, builder.op("Add", result, error))
                    graph.insert_after(node, builder.nodes)
        return copy

    def of_feeds(self, feeds: Feeds) -> Feeds:
        return {name: self._moved(fed, _DATA_STEP) if _is_data(fed) else fed for name, fed in feeds.items()}

    def _tensor(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        is_matrix = sum(size > 1 for size in tensor.shape.numpy()) > 1
        if tensor.dtype not in FLOATS or not (is_matrix or tensor.size > _FEW or tensor.dtype in HALF):
            return tensor
        read = partial(self._read, tensor, _WEIGHT_STEP if is_matrix else _DATA_STEP)
        return ir.LazyTensor(read, tensor.dtype, ir.Shape(tensor.shape.numpy()))

    def _read(self, tensor: ir.TensorProtocol, step: float) -> ir.TensorProtocol:
        return ir.Tensor(self._moved(tensor.numpy(), step))

    def _moved(self, array: Array, step: float) -> Array:
        """The array with each element scaled by 1 ± step. Whole numbers stay: they may be ids or masks."""
        step = _HALF_STEPS.get(array.dtype.name, step) * (-1) ** self.number
        upwards = np.random.default_rng(self.number // 2).integers(2, size=array.shape, dtype=bool)
        with np.errstate(all="ignore"):
            factors = upwards * np.float32(2 * step) + np.float32(1 - step)  # np.where is slow on noise
            moved = (array * factors).astype(array.dtype, copy=False)
            return np.where(array == np.trunc(array), array, moved)


def _is_data(fed: Any) -> bool:
    return isinstance(fed, np.ndarray) and "float" in fed.dtype.name and (fed.ndim > 1 or fed.size > _FEW)
