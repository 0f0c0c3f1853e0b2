"""The shapes that a file declares. onnxruntime never checks their names, yet shares buffers by them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest

import onnx_ir as ir
from onnx_ir import Value

from fuser.graph.queries import Dim, dims


def declare(value: Value) -> bool:
    """Write an inner tensor's inferred shape into the file. False if that tells onnxruntime nothing new."""
    sizes = dims(value) or ()
    shape = ir.Shape([size if isinstance(size, int) else _name(size) for size in sizes])
    if value.is_graph_output() or value.shape == shape or all(isinstance(size, int) for size in sizes):
        return False
    value.shape = shape
    return True


def contain_shared_names(model: ir.Model) -> None:
    """Keep a name that several input axes have from spreading to inner tensors from any but the first."""
    for value in inputs_with_shared_names(model):
        for output in (output for node in value.consumers() for output in node.outputs if output.name):
            declare(output)


def inputs_with_shared_names(model: ir.Model) -> Iterator[Value]:
    seen: Counter[str | None] = Counter()
    for value in model.graph.inputs:
        seen.update(
            names := [size.value for size in value.shape or () if not isinstance(size, int) and size.value]
        )
        if any(seen[name] > 1 for name in names):
            yield value


def may_be_declared_wrongly(value: Value) -> bool:
    """Whether it is an output whose declared shape may be stale. onnxruntime trusts it for its readers."""
    if not value.is_graph_output() or value.shape is None or value.graph is None:
        return False
    if (sizes := dims(value)) is None or len(sizes) != len(value.shape):
        return True
    ends = [each for each in (*value.graph.inputs, *value.graph.outputs) if each.shape is not None]
    for declared, size in zip(value.shape, sizes, strict=True):
        if isinstance(declared, int):
            namesakes: Iterable[Dim | None] = [declared] * (declared >= 0)
        else:
            axes = (pair for each in ends for pair in zip_longest(each.shape or (), dims(each) or ()))
            namesakes = (other for name, other in axes if declared.value and name == declared)
        if any(other != size for other in namesakes):
            return True
    return False


def _name(symbol: str) -> str:
    """A `dim_param` for the symbol, which cannot clash with an exporter's names."""
    return f"size_{hashlib.blake2b(symbol.encode(), digest_size=8).hexdigest()}"
