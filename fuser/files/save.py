"""Writing a model."""

from pathlib import Path

import onnx_ir as ir

from fuser.files.protos import to_proto


def save(model: ir.Model, path: Path) -> None:
    draft = path.with_name(path.name + ".tmp")
    draft.write_bytes(to_proto(model).SerializeToString())
    draft.replace(path)


def stored_bytes(model: ir.Model) -> int:
    return to_proto(model).ByteSize()
