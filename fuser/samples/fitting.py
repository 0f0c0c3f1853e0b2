"""Makes a sample fit the model's inputs where its meaning is plain, and refuses it otherwise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.queries import Array, Dims, dims, name_of
from fuser.samples.stored import UNNAMED

type Shape = tuple[int, ...]


def checked_shapes(label: str, sample: Mapping[str, Any], inputs: Sequence[ir.Value]) -> dict[str, Shape]:
    """The shape that each tensor will be fed in. Reads no array's contents."""
    shapes = {}
    for value, content in _paired(label, sample, inputs):
        if isinstance(value.type, ir.TensorType):
            array = _as_array(label, value, content)
            shapes[name_of(value)] = _fitted_shape(label, value, array.shape)
    return shapes


def fit(label: str, sample: Mapping[str, Any], inputs: Sequence[ir.Value]) -> dict[str, Any]:
    pairs = _paired(label, sample, inputs)
    return {name_of(value): _fitted(label, value, value.type, content) for value, content in pairs}


def fits(shape: Sequence[int], declared: Dims | None) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(
        isinstance(wanted, str) or size == wanted for size, wanted in zip(shape, declared, strict=True)
    )


def spelled(shape: Sequence[object]) -> str:
    return "x".join(str(size) if isinstance(size, int) else "?" for size in shape) or "scalar"


def _paired(label: str, sample: Mapping[str, Any], inputs: Sequence[ir.Value]) -> list[tuple[ir.Value, Any]]:
    """Pair each input with its array in the sample. Other arrays, such as labels, are ignored."""
    needed = [
        name_of(v) for v in inputs if not v.is_initializer() and not isinstance(v.type, ir.OptionalType)
    ]
    if len(needed) == 1 and list(sample) == [UNNAMED]:
        sample = {needed[0]: sample[UNNAMED]}
    if missing := [name for name in needed if name not in sample]:
        found = "one unnamed array" if list(sample) == [UNNAMED] else _listed(list(sample))
        raise InputError(
            f"{label}: no array for the input {missing[0]!r}; expected {_listed(needed)}, found {found}"
        )
    return [(value, sample[name_of(value)]) for value in inputs if name_of(value) in sample]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "nothing"


def _fitted(label: str, value: ir.Value, kind: ir.TypeProtocol | None, content: Any) -> Any:
    if isinstance(kind, ir.OptionalType):
        return None if content is None else _fitted(label, value, kind.elem_type, content)
    if isinstance(kind, ir.SequenceType) and isinstance(kind.elem_type, ir.TensorType):
        return [_fitted(label, value, kind.elem_type, each) for each in content]
    if not isinstance(kind, ir.TensorType):
        return content
    array = _as_array(label, value, content)
    return _converted(label, value, array.reshape(_fitted_shape(label, value, array.shape)), kind.dtype)


def _as_array(label: str, value: ir.Value, content: Any) -> Array:
    """The content as an array of a type that may convert to the input's."""
    assert value.dtype is not None
    try:
        array = np.asarray(content)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{label}: {value.name!r} is not an array ({error})") from error
    wanted = value.dtype.numpy()
    if array.dtype.kind == "V" and array.dtype.name.startswith("void") and array.itemsize == wanted.itemsize:
        return array.view(wanted)  # how numpy saves bfloat16 and float8
    given, goal = _kind(array.dtype), _kind(wanted)
    if given != goal and not {given, goal} <= {"bool", "int", "float"}:
        expected = "strings" if goal == "text" else wanted.name
        raise InputError(f"{label}: {value.name!r} has the type {array.dtype.name}; expected {expected}")
    return array


def _kind(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "OSUT":
        return "text"
    return next((kind for kind in ("float", "int", "bool", "complex") if kind in dtype.name), dtype.name)


def _fitted_shape(label: str, value: ir.Value, shape: Shape) -> Shape:
    declared = dims(value)
    for candidate in (shape, (1, *shape), *([()] if shape == (1,) else [])):
        if fits(candidate, declared):
            return candidate
    raise InputError(
        f"{label}: {value.name!r} has the shape {spelled(shape)}; expected {spelled(declared or ())}"
    )


def _converted(label: str, value: ir.Value, array: Array, dtype: ir.DataType) -> Array:
    if dtype == ir.DataType.STRING:
        texts = [each.decode(errors="replace") if isinstance(each, bytes) else each for each in array.flat]
        if not all(isinstance(each, str) for each in texts):
            raise InputError(f"{label}: {value.name!r} holds objects that are not strings")
        return np.array(list(map(str, texts)), dtype=object).reshape(array.shape)
    with np.errstate(all="ignore"):
        result = np.asarray(array, dtype.numpy(), order="C")
    if result.dtype != array.dtype:
        exact = not {_kind(array.dtype), _kind(result.dtype)}.isdisjoint(("int", "bool"))
        if not np.array_equal(*((result, array) if exact else (np.isfinite(result), np.isfinite(array)))):
            raise InputError(f"{label}: {value.name!r} has values that do not fit {result.dtype.name}")
    return result
