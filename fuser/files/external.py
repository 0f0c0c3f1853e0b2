"""The weights files that a model names. A model may only read files that came with it."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from fuser.errors import InputError
from fuser.files import weights
from fuser.files.formats import LFS_ADVICE, LFS_POINTER
from fuser.graph.meta import Key

WEIGHTS_FILES = Key["WeightsFiles"]("weights_files")

_SMALLEST_MAPPED_FILE = 2**20  # a mapping holds a file descriptor, and some models have a file per tensor
_SMALLEST_MAPPED_TENSOR = 2**13


class WeightsFiles:
    """Opens each file once. `folders` are where to look, and the only places that links may lead to."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._contents: dict[str, mmap.mmap | bytes] = {}
        self._states: dict[Path, os.stat_result] = {}

    @staticmethod
    def of(model: ir.Model) -> WeightsFiles:
        return WEIGHTS_FILES.get(model) or WeightsFiles([])

    @property
    def inputs(self) -> list[tuple[str, Path]]:
        return [("the weights of the original", path) for path in self._states]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise InputError if a mapped file is written to before the block ends: its tensors change too."""
        self._check()
        yield
        self._check()

    def _check(self) -> None:
        for path, then in self._states.items():
            now = path.stat() if then.st_size >= _SMALLEST_MAPPED_FILE and path.exists() else then
            if os.path.samestat(now, then) and (now.st_mtime_ns, now.st_size) != (
                then.st_mtime_ns,
                then.st_size,
            ):
                raise InputError(
                    f"{path}: these weights have changed since the model was read; optimize it again"
                )

    def tensor(self, proto: onnx.TensorProto, dtype: ir.DataType, size: int) -> ir.TensorProtocol:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if not all(isinstance(text, str) for text in entries.values()):
            raise InputError(f"the name of the weights file {location!r} is not UTF-8")
        numbers = [entries.get("offset", "0"), entries.get("length", str(size))]
        if not all(text.isdecimal() and len(text) < 20 for text in numbers) or int(numbers[1]) not in (
            0,
            size,
        ):
            raise InputError(f"the tensor {proto.name!r} has a wrong offset or length in {location!r}")
        if location not in self._contents:
            self._contents[location] = self._open(location)
        contents, offset = self._contents[location], int(numbers[0])
        if offset + size > len(contents):
            raise InputError(
                f"the weights file {location!r} is too short: it has {len(contents):,} bytes, "
                f"and {proto.name!r} ends at {offset + size:,}"
            )
        if isinstance(contents, bytes) or size < _SMALLEST_MAPPED_TENSOR:
            raw = np.frombuffer(contents[offset : offset + size], np.uint8)
            return weights.from_bytes(raw, dtype, ir.Shape(proto.dims))
        return weights.mapped(contents, offset, size, dtype, ir.Shape(proto.dims))

    def _open(self, location: str) -> mmap.mmap | bytes:
        try:
            path = self._find(location)
            self._states[path] = path.stat()
            with path.open("rb") as file:
                if file.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise InputError(f"the weights file {location!r} is {LFS_ADVICE}")
                if path.stat().st_size < _SMALLEST_MAPPED_FILE:
                    return path.read_bytes()
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise InputError(f"the weights file {location!r} cannot be read: {error.strerror}") from error

    def _find(self, location: str) -> Path:
        if Path(location).anchor:
            raise InputError(f"the weights file {location!r} has an absolute path")
        if Path(os.path.normpath(location)).parts[:1] == ("..",):
            raise InputError(f"the weights file {location!r} is outside the model's folder")
        found = [folder / location for folder in self._folders if (folder / location).exists()]
        if not found:
            raise InputError(f"the weights file {location!r} is missing from {self._folders[0]}")
        path = found[0].resolve()
        if not any(path.is_relative_to(folder.resolve()) for folder in self._folders):
            raise InputError(f"the weights file {location!r} is a link to outside the model's folder")
        if not path.is_file():
            raise InputError(f"the weights file {location!r} is not a regular file")
        return path
