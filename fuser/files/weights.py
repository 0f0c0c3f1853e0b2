"""Tensors that live in a file, and take memory only while an array of them is in use."""

import mmap
import tempfile
import threading
import weakref
from typing import IO

import numpy as np
import onnx_ir as ir

from fuser import limits
from fuser.errors import InputError
from fuser.graph.editing import copy_annotations
from fuser.graph.queries import Array

_SMALLEST_SPILLED = 2**16
_SEGMENT_BYTES = 2**28
ALIGNMENT = 4096


def from_bytes(raw: Array, dtype: ir.DataType, shape: ir.Shape) -> ir.TensorProtocol:
    """A tensor over bytes in ONNX's layout, without a copy."""
    if dtype.bitwidth < 8:
        return ir.PackedTensor(raw, dtype, shape=shape)
    return ir.Tensor(raw.view(dtype.numpy()).reshape(shape.numpy()), dtype, shape=shape)


def bytes_of(tensor: ir.TensorProtocol) -> memoryview:
    """The tensor in ONNX's layout, without a copy where it is held that way."""
    if tensor.dtype.bitwidth < 8 or not tensor.size:
        return memoryview(tensor.tobytes())
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data


def mapped(
    pages: mmap.mmap, offset: int, size: int, dtype: ir.DataType, shape: ir.Shape
) -> ir.TensorProtocol:
    def view() -> ir.TensorProtocol:
        raw = np.frombuffer(pages, np.uint8, size, offset)  # every view of it keeps it alive
        if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
            lead = offset % mmap.PAGESIZE
            weakref.finalize(raw, pages.madvise, mmap.MADV_DONTNEED, offset - lead, size + lead)
        return from_bytes(raw, dtype, shape)

    return ir.LazyTensor(view, dtype, shape)


class _Spill:
    """Appends to nameless files. Each goes away with the last tensor in it."""

    def __init__(self) -> None:
        self.resident: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.lock = threading.Lock()
        self._segment: tuple[IO[bytes], mmap.mmap] | None = None

    def add(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if self._segment is None or self._segment[0].tell() + tensor.nbytes > len(self._segment[1]):
            self._segment = _new_segment(max(_SEGMENT_BYTES, tensor.nbytes))
        file, pages = self._segment
        offset = file.tell()
        file.write(bytes_of(tensor))
        file.seek(-file.tell() % ALIGNMENT, 1)
        file.flush()
        return mapped(pages, offset, tensor.nbytes, tensor.dtype, ir.Shape(tensor.shape.numpy()))


def _new_segment(size: int) -> tuple[IO[bytes], mmap.mmap]:
    file = tempfile.TemporaryFile(prefix="fuser-")  # noqa: SIM115
    file.truncate(size)
    return file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)


_spill = _Spill()


def offload(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """The tensor to put in a graph in place of a new one: itself, or a copy on disk if memory is short."""
    if (
        not isinstance(tensor, ir.Tensor)
        or tensor.dtype == ir.DataType.STRING
        or tensor.nbytes < _SMALLEST_SPILLED
    ):
        return tensor
    with _spill.lock:
        if sum(array.nbytes for array in _spill.resident.values()) + tensor.nbytes <= limits.RESIDENT_BYTES:
            _spill.resident[id(tensor.numpy())] = tensor.numpy()
            return tensor
        try:
            return described_as(_spill.add(tensor), tensor)
        except OSError as error:
            raise no_scratch_space(error) from error


def described_as(tensor: ir.TensorProtocol, other: ir.TensorProtocol) -> ir.TensorProtocol:
    tensor.name = other.name
    copy_annotations(tensor, other)
    return tensor


def no_scratch_space(error: OSError) -> InputError:
    return InputError(
        f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a folder with room for the weights"
    )
