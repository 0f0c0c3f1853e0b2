"""Every form in which the API takes a model."""

import os
from typing import TYPE_CHECKING, Union

import onnx
import onnx_ir as ir

from fuser import files
from fuser.errors import InputError

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

Source = Union[str, os.PathLike[str], onnx.ModelProto, "gs.Graph"]


def load(source: Source) -> ir.Model:
    """A working graph. `source` is not changed."""
    if isinstance(source, str | os.PathLike | onnx.ModelProto):
        return files.load(source)
    from fuser.files.surgeon import adapter  # slow to import

    if not adapter.is_graph(source):
        raise InputError(f"a model is a path, an onnx.ModelProto or a gs.Graph, not {type(source).__name__}")
    return files.load(adapter.export(source))


def label(source: Source) -> str:
    """What messages and reports call the model."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(source.graph.name if isinstance(source, onnx.ModelProto) else source.name)
