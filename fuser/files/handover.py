"""Hands a model to the runtime: as bytes, or through a temporary folder if it is large."""

import itertools
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

import onnx
import onnx_ir as ir

from fuser.files import wire
from fuser.files.weights import bytes_of, no_scratch_space
from fuser.files.writer import Outline, refer

_REMEMBERED_MODELS = 3


class _Scratch(ExitStack):
    """A folder with a file for each large tensor of the last few models, which mostly share them."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: deque[dict[ir.TensorProtocol, str]] = deque(maxlen=_REMEMBERED_MODELS)
        self._numbers = itertools.count()

    @cached_property
    def _folder(self) -> Path:
        return Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="fuser-", ignore_cleanup_errors=True))
        )

    def write(self, outline: Outline) -> Path:
        known = {tensor: name for files in self._recent for tensor, name in files.items()}
        files = {tensor: known[tensor] for _, tensor in outline.deferred if tensor in known}
        self._recent.append(files)
        for name in set(known.values()).difference(*(each.values() for each in self._recent)):
            with suppress(OSError):  # Windows keeps a file that a session has mapped
                (self._folder / name).unlink()
        for proto, tensor in outline.deferred:
            if tensor not in files:
                (self._folder / (name := str(next(self._numbers)))).write_bytes(bytes_of(tensor))
                files[tensor] = name  # only now, since the disk may be full
            refer(proto, files[tensor], 0, tensor.nbytes)
        (path := self._folder / "model.onnx").write_bytes(outline.proto.SerializeToString())
        return path


_shared = ContextVar[_Scratch | None]("scratch", default=None)


@contextmanager
def reusing_weights() -> Iterator[None]:
    """Within this, a tensor that one model after another has is written for the runtime only once."""
    with _Scratch() as scratch:
        token = _shared.set(scratch)
        try:
            yield
        finally:
            _shared.reset(token)


@contextmanager
def for_runtime(model: ir.Model, expose: Sequence[str], most_bytes: int) -> Iterator[bytes | str]:
    """The model's bytes, or past `most_bytes` its path in a temporary folder. `expose` adds outputs."""
    outline = Outline(model, as_seen_by_passes=True)
    outline.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in expose)
    if outline.size <= most_bytes:
        yield b"".join(wire.chunks(wire.pieces(outline)))
        return
    with _Scratch() as own:
        try:
            path = (_shared.get() or own).write(outline)
        except OSError as error:
            raise no_scratch_space(error) from error
        yield str(path)
