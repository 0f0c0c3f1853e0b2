"""Writing a model: to a file, as a proto, or for the runtime."""

import atexit
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from fuser import limits
from fuser.files import wire
from fuser.files.atomic import Transaction, check_apart
from fuser.files.external import WeightsFiles
from fuser.files.weights import ALIGNMENT, bytes_of, no_scratch_space
from fuser.files.writer import Outline

PROTO_FOLDERS: list[Path] = []
"""Holds `proto_weights_folder()` once there is one."""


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
    digest = hashlib.sha256()
    for chunk in wire.chunks(wire.pieces(Outline(model))):
        digest.update(chunk)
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


@contextmanager
def for_runtime(model: ir.Model, expose: Sequence[str]) -> Iterator[bytes | str]:
    """The model's bytes, or its path in a temporary folder, with `expose` as further outputs."""
    outline = Outline(model, as_seen_by_passes=True)
    outline.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in expose)
    if outline.size <= limits.IN_MEMORY_BYTES:
        yield b"".join(wire.chunks(wire.pieces(outline)))
        return
    with tempfile.TemporaryDirectory(prefix="fuser-", ignore_cleanup_errors=True) as folder:
        try:
            with Path(folder, "weights").open("wb") as file:
                _refer(outline, _write_weights(outline, file.write), "weights")
            (path := Path(folder, "model.onnx")).write_bytes(outline.proto.SerializeToString())
        except OSError as error:
            raise no_scratch_space(error) from error
        yield str(path)


def _save_weights(outline: Outline, model_path: Path, transaction: Transaction) -> None:
    """Write the external data file. It is named by its hash, so it never replaces another model's."""
    digest = hashlib.sha256()
    with transaction.draft(model_path) as new:
        offsets = _write_weights(outline, new.file.write, digest.update)
        stem = re.sub(r"[^\w-]", "_", model_path.stem)[:50]
        location = f"{stem}.{digest.hexdigest()[:16]}.data"
        new.path, new.is_named_by_contents = model_path.with_name(location), True
    _refer(outline, offsets, location)


def _write_weights(outline: Outline, *sinks: Callable[[bytes | memoryview], object]) -> list[int]:
    """Write the deferred tensors and return their offsets, aligned so that runtimes can map them."""
    offsets, end = [], 0
    for _, tensor in outline.deferred:
        gap, data = -end % ALIGNMENT, bytes_of(tensor)
        for sink in sinks:
            sink(bytes(gap))
            sink(data)
        offsets.append(end + gap)
        end += gap + tensor.nbytes
    return offsets


def _refer(outline: Outline, offsets: Sequence[int], location: str) -> None:
    for (proto, tensor), offset in zip(outline.deferred, offsets, strict=True):
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, content in (("location", location), ("offset", offset), ("length", tensor.nbytes)):
            proto.external_data.add(key=key, value=str(content))
    outline.deferred.clear()
