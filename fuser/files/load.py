"""Opening a model."""

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from fuser.errors import InputError
from fuser.files.protos import from_proto
from fuser.options import PathLike

Source = PathLike | onnx.ModelProto


def load(source: Source) -> ir.Model:
    if isinstance(source, onnx.ModelProto):
        return from_proto(source)
    try:
        return from_proto(onnx.load(source, format="protobuf"))
    except (OSError, DecodeError) as error:
        raise InputError(f"{source}: {error}") from error
