"""Seeded random values that suit an input: ids within their table, masks, positions, lengths, categories."""

import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError
from fuser.graph.operators import argument
from fuser.graph.queries import Array, constant, is_op, name_of, operand, rank, size_of
from fuser.limits import SAMPLE_BYTES
from fuser.samples.fitting import Shape, spelled
from fuser.samples.sizes import AxisSizes

_CARRIERS = (
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze", "Where", "ArrayFeatureExtractor", "StringNormalizer"),
)
_VOCABULARIES = ("cats_{}s", "keys_{}s", "pool_{}s", "{}_vocabulary")
_WORDS = ("the", "quick", "brown", "fox", "jumps over", "a", "Lazy", "dog")
_FEW = 8  # elements; an input this small holds settings rather than data


_LARGEST_VOLUME = 2**20
"""The product of an input that holds sizes."""


@dataclass(frozen=True)
class Noise:
    """Draws seeded random values for a model's inputs."""

    size: AxisSizes
    second: bool = False
    """Draw the alternative variant: flags are true, and masks hide something."""
    tame: bool = False
    """Positive numbers and ones, for models that fail or give NaN on anything else."""
    seed: int = 0

    def draw(self, value: ir.Value, shape: Shape) -> Any:
        rng = np.random.default_rng([zlib.crc32(name_of(value).encode()), self.second + 2 * self.seed])
        kind = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
        if isinstance(kind, ir.TensorType):
            return self._tensor(value, kind.dtype, shape, rng)
        if isinstance(kind, ir.SequenceType) and isinstance(kind.elem_type, ir.TensorType):
            return [self._tensor(value, kind.elem_type.dtype, shape, rng) for _ in range(3)]
        if keys := _vocabulary(value, "string") or _vocabulary(value, "int64"):  # a map
            return {key: rng.random() for key in keys}
        raise RunError(f"no random input suits {value.name!r}; give --samples")

    def _tensor(self, value: ir.Value, dtype: ir.DataType, shape: Shape, rng: np.random.Generator) -> Array:
        if math.prod(shape) * 8 > SAMPLE_BYTES:
            raise RunError(f"a random {value.name!r} of {spelled(shape)} would be too large")
        if dtype == ir.DataType.STRING:
            words = np.array(_vocabulary(value, "string") or _WORDS, dtype=object)
            return np.array(words[rng.integers(len(words), size=shape)], dtype=object)
        if "mask" in name_of(value).lower() and (len(shape) < 4 or not dtype.is_floating_point()):
            numbers: Array = np.ones(shape)
            if self.second and not self.tame and shape and shape[-1] > 3:
                numbers.reshape(-1, shape[-1])[-1, -2:] = 0
        elif dtype == ir.DataType.BOOL:
            numbers = (
                rng.random(shape) < 0.5 if math.prod(shape) > 1 else np.full(shape, self.second != self.tame)
            )
        elif (sizes := self._resize_setting(value, shape)) is not None:
            numbers = sizes
        elif dtype.is_integer():
            numbers = self._integers(value, dtype, shape, rng)
        elif math.prod(shape) <= _FEW and re.search("size|shape|height|width", name_of(value).lower()):
            numbers = np.resize([self.size.height, self.size.width], shape)
        elif self.tame or (
            math.prod(shape) <= _FEW and re.search("scale|speed|temp|thresh|ratio", name_of(value))
        ):
            numbers = rng.uniform(0.25, 1, shape)
        else:
            numbers = rng.standard_normal(shape, np.float32)
        return np.asarray(numbers).astype(dtype.numpy())

    def _resize_setting(self, value: ir.Value, shape: Shape) -> Array | None:
        """Sizes or scales for all axes of a Resize, which leave the batch and the channels as they are."""
        for node, position in value.uses():
            if is_op(node, "Resize", "Upsample") and position and shape == (rank(operand(node)),):
                if value.dtype is not None and value.dtype.is_floating_point():
                    return np.array([1, 1, *[2 + self.second] * shape[0]][: shape[0]])
                leading = [size_of(operand(node), 0) or self.size.batch, size_of(operand(node), 1) or 3]
                return np.array([*leading, *[self.size.length] * shape[0]][: shape[0]])
        return None

    def _integers(self, value: ir.Value, dtype: ir.DataType, shape: Shape, rng: np.random.Generator) -> Array:
        name, few = name_of(value).lower(), math.prod(shape) <= _FEW
        if re.search(r"^sr$|sampl\w*_rate", name):
            return np.full(shape, 16000)
        if self.tame:
            return np.ones(shape)
        if "position" in name and shape:
            return np.broadcast_to(np.arange(shape[-1]), shape)
        if rows := min(_table_sizes(value), default=0):
            return rng.integers(min(rows, int(dtype.max)), size=shape)
        if categories := _vocabulary(value, "int64"):
            return np.asarray(rng.choice(categories, shape))
        if few and re.search("len|size", name):
            side = min(self.size.height, round(_LARGEST_VOLUME ** (1 / max((*shape[-1:], 1)))))
            return np.full(shape, self.size.length if "len" in name else side)
        if dtype.bitwidth <= 8 and not few:
            return rng.integers(int(dtype.min), int(dtype.max) + 1, shape)
        return rng.integers(1, 4 if few else 100, shape)  # never zero: it may be a divisor


def readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that see the value's elements, however those are moved about on the way."""
    pending, seen = [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            if node.op_type in _CARRIERS and (position == 0 or node.op_type in ("Concat", "Where")):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def _table_sizes(value: ir.Value) -> Iterator[int]:
    for node, position in readers(value):
        if is_op(node, "Gather", "GatherElements") and position == 1:
            if rows := size_of(operand(node), argument(node, "axis")):
                yield rows
        elif is_op(node, "OneHot") and position == 0 and (depth := constant(node.inputs[1])) is not None:
            yield int(depth.item())


def _vocabulary(value: ir.Value, kind: str) -> list[Any]:
    """The categories that the value's encoders know: those that all know, if there are any."""
    names = [pattern.format(kind) for pattern in _VOCABULARIES]
    lists = [
        node.attributes[name].value for node, _ in readers(value) for name in names if name in node.attributes
    ]
    known = [set(each) for each in lists if each]
    return sorted(set.intersection(*known) or set.union(*known)) if known else []
