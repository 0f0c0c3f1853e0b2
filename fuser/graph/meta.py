"""What fuser keeps in the `meta` of onnx-ir's objects. A copy of a model has the same entries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import numpy.typing as npt
import onnx
import onnx_ir as ir

Array = npt.NDArray[Any]
Dim = int | str
"""A size, or a symbol. Equal symbols are equal sizes on every run; different ones may be equal too."""
Dims = tuple[Dim, ...]


@dataclass(frozen=True)
class Key[T]:
    """A typed entry of `meta`. Nothing else reads or writes there."""

    name: str

    def get(self, owner: ir.Value | ir.Node | ir.Model) -> T | None:
        meta = owner._metadata  # the property would make an empty one, at twice the cost of this lookup
        return None if meta is None else meta.data.get(self.name)

    def set(self, owner: ir.Value | ir.Node | ir.Model, entry: T | None) -> None:
        owner.meta.data[self.name] = entry


DIMS = Key[Dims]("dims")
"""A value's inferred shape."""
VALUES = Key[Array]("values")
"""The elements of a small integer tensor, as numbers or symbols."""
INPUT_DIMS = Key[Dims]("input_dims")
"""What an input of an extracted part is known to be, from the model that it was cut from."""
QUANTIZATION = Key[dict[str, str]]("quant_parameter_tensor_names")
"""A value's quantization annotation, as onnx-ir has it."""
SPARSE_PROTO = Key[onnx.SparseTensorProto]("sparse")
"""The sparse initializer that a value is."""
SEED = Key[int]("seed")
"""The seed that a random node gets while two models are compared."""
DECLARED_SHAPES = Key[dict[str, ir.Shape]]("declared_shapes")
"""What a model's file declares of its inner tensors, by name."""
FOLDER = Key[Path]("folder")
"""The folder of a model's file, where its tokenizer and the like may lie."""
HIDDEN_SIZES = Key[frozenset[str]]("hidden_sizes")
"""The outputs of a model's nodes that must not be rewritten: see `guards_shape_conflict`."""


def per_tensor[T](function: Callable[[Array], T]) -> Callable[[ir.TensorProtocol], T]:
    """Cache a function of a constant's numbers on the tensor, which all copies of a model share."""
    key = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def cached(tensor: ir.TensorProtocol) -> T:
        entries: dict[str, T] = tensor.meta.data  # type: ignore[attr-defined]
        if key not in entries:
            entries[key] = function(tensor.numpy())
        return entries[key]

    return cached
