"""Writing a model: to a file, or as a proto."""

import atexit
import hashlib
import re
import shutil
import tempfile
from pathlib import Path
from weakref import WeakKeyDictionary

import onnx
import onnx_ir as ir

from fuser import limits
from fuser.files import wire
from fuser.files.atomic import Transaction, check_apart
from fuser.files.external import WeightsFiles
from fuser.files.weights import ALIGNMENT, bytes_of
from fuser.files.writer import Outline, refer

PROTO_FOLDERS: list[Path] = []
"""Holds `proto_weights_folder()` once there is one."""
_DIGESTS = WeakKeyDictionary[ir.TensorProtocol, bytes]()


def save(model: ir.Model, path: Path, transaction: Transaction) -> None:
    """At every moment `path` is the old model with its weights, or the new one with its own."""
    check_apart(path, WeightsFiles.of(model).inputs)
    with WeightsFiles.of(model).unchanged(), transaction.draft(path) as new:
        outline = Outline(model)
        if outline.size > limits.ONE_FILE_BYTES:
            _save_weights(outline, path, transaction)
        new.file.writelines(wire.chunks(wire.pieces(outline)))


def stored_bytes(model: ir.Model) -> int:
    """The size of the model as one file, to within a few bytes for each large tensor."""
    return Outline(model).size


def digest_of(model: ir.Model) -> bytes:
    """Equal for models that would be saved as the same bytes."""
    outline = Outline(model)
    digest = hashlib.sha256(outline.proto.SerializeToString())
    for _, tensor in outline.deferred:
        if tensor not in _DIGESTS:
            _DIGESTS[tensor] = hashlib.sha256(bytes_of(tensor)).digest()
        digest.update(_DIGESTS[tensor])
    return digest.digest()


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """Past 2 GB the proto refers to a weights file in `proto_weights_folder()`."""
    with WeightsFiles.of(model).unchanged(), Transaction() as transaction:
        outline = Outline(model)
        if outline.size > limits.ONE_FILE_BYTES:
            _save_weights(outline, proto_weights_folder() / "model", transaction)
        for proto, tensor in outline.deferred:
            proto.raw_data = tensor.tobytes()
    return outline.proto


def proto_weights_folder() -> Path:
    """A temporary folder that lasts as long as the process."""
    if not PROTO_FOLDERS:
        PROTO_FOLDERS.append(Path(tempfile.mkdtemp(prefix="fuser-")))
        atexit.register(shutil.rmtree, PROTO_FOLDERS[0], ignore_errors=True)
    return PROTO_FOLDERS[0]


def _save_weights(outline: Outline, model_path: Path, transaction: Transaction) -> None:
    """Write the external data file. It is named by its hash, so it never replaces another model's.

    Tensors are aligned, so that runtimes can map them.
    """
    digest, offsets, end = hashlib.sha256(), [], 0
    with transaction.draft(model_path) as new:
        for _, tensor in outline.deferred:
            for data in (bytes(gap := -end % ALIGNMENT), bytes_of(tensor)):
                new.file.write(data)
                digest.update(data)
            offsets.append(end + gap)
            end += gap + tensor.nbytes
        stem = re.sub(r"[^\w-]", "_", model_path.stem)[:50]
        location = f"{stem}.{digest.hexdigest()[:16]}.data"
        new.path, new.is_named_by_contents = model_path.with_name(location), True
    for (proto, tensor), offset in zip(outline.deferred, offsets, strict=True):
        refer(proto, location, offset, tensor.nbytes)
    outline.deferred.clear()
