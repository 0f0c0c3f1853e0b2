"""Finds the user's samples and reads them, as they are. Nothing here unpickles a user's file."""

import math
import os
import pickle
import re
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from fuser.errors import InputError
from fuser.graph.queries import Array, name_of
from fuser.limits import SAMPLE_BYTES

UNNAMED = "arr_0"
"""What numpy calls an array that was saved without a name."""
_PICKLED = "it holds pickled objects, which are never loaded; save plain arrays with numpy.savez"


@dataclass(frozen=True)
class Stored:
    """One of the user's samples, not yet read."""

    label: str
    """Names the sample in messages."""
    read: Callable[[], Mapping[str, Any]]
    peek: Callable[[], Mapping[str, Any]]
    """As `read`, but an array may be a blank of the right shape and type, which takes no memory."""
    files: Sequence[Path] = ()


def find(given: Any, inputs: Sequence[ir.Value]) -> list[Stored]:
    """The samples at a path, in one feed, or in a sequence or an iterable of feeds."""
    if isinstance(given, str | os.PathLike):
        with _reading(path := Path(given)):
            return _at_path(path, inputs)
    if isinstance(given, Mapping | np.ndarray):
        given = [given]
    if not isinstance(given, Iterable):
        raise InputError(f"samples must be a path, a dict of arrays or a list of dicts, not {given!r}")
    readers: Sequence[Callable[[], Any]] = (
        [partial(given.__getitem__, index) for index in range(len(given))]
        if isinstance(given, Sequence)
        else _spool(given)
    )
    if not readers:
        raise InputError("samples is empty")
    labelled = {f"sample {index}": reader for index, reader in enumerate(readers)}
    return [Stored(label, read := partial(_as_feed, label, each), read) for label, each in labelled.items()]


def _as_feed(label: str, reader: Callable[[], Any]) -> Mapping[str, Any]:
    feed = reader()
    if not isinstance(feed, Mapping | np.ndarray):
        raise InputError(f"{label}: expected a dict from input names to arrays, not a {type(feed).__name__}")
    return feed if isinstance(feed, Mapping) else {UNNAMED: feed}


def _spool(feeds: Iterable[Any]) -> list[Callable[[], Any]]:
    """An iterator runs only once, and samples are needed many times: park them in a private file."""
    folder = tempfile.TemporaryDirectory(prefix="fuser-")

    def read(index: int) -> Any:
        return pickle.loads(Path(folder.name, str(index)).read_bytes())

    readers: list[Callable[[], Any]] = []
    for index, feed in enumerate(feeds):
        Path(folder.name, str(index)).write_bytes(
            pickle.dumps(dict(feed) if isinstance(feed, Mapping) else feed)
        )
        readers.append(partial(read, index))
    return readers


def _at_path(path: Path, inputs: Sequence[ir.Value]) -> list[Stored]:
    numpy_file = partial(_numpy_file, wanted={UNNAMED, *map(name_of, inputs)})
    if not path.is_dir():
        return [numpy_file(path)]
    entries = sorted((each for each in path.iterdir() if not each.name.startswith(".")), key=_natural_order)
    files = [each for each in entries if not each.is_dir()]
    if archives := [each for each in files if each.suffix.lower() == ".npz"]:
        return list(map(numpy_file, archives))
    if sets := [each for each in (path, *entries) if each.is_dir() and any(each.glob("input_*.pb"))]:
        return [
            Stored(str(each), read := partial(_read_data_set, each, inputs), read, list(each.iterdir()))
            for each in sets
        ]
    if arrays := [each for each in files if each.suffix.lower() == ".npy"]:
        return list(map(numpy_file, arrays))
    if pickles := [each for each in files if each.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth")]:
        raise InputError(f"{pickles[0]}: {_PICKLED}")
    raise InputError(f"{path}: no samples here; expected .npz or .npy files, or test_data_set_N folders")


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _numpy_file(path: Path, wanted: set[str]) -> Stored:
    read = partial(_read_numpy, path, wanted)
    return Stored(str(path), partial(read, _array), partial(read, _blank), [path])


def _read_numpy(path: Path, wanted: set[str], decode: Callable[[IO[bytes], int], Array]) -> dict[str, Any]:
    """An array that is not `wanted`, such as a label, is only listed."""
    with _reading(path), path.open("rb") as file:
        magic = file.read(len(np.lib.format.MAGIC_PREFIX))
        file.seek(0)
        if magic == np.lib.format.MAGIC_PREFIX:
            return {UNNAMED: decode(file, path.stat().st_size)}
        if not magic.startswith(b"PK"):
            raise ValueError(_PICKLED if magic.startswith(b"\x80") else "not a .npz or .npy file")
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith(".pkl") for name in archive.namelist()):
                raise ValueError(_PICKLED)
            members = {
                each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")
            }
            return {
                name: decode(archive.open(each), each.file_size) if name in wanted else None
                for name, each in members.items()
            }


def _array(file: IO[bytes], _size: int) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)


def _blank(file: IO[bytes], size: int) -> Array:
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise ValueError(_PICKLED)
    needed = max(math.prod(shape), 1) * dtype.itemsize
    if needed > SAMPLE_BYTES:
        raise ValueError(f"an array declares {needed:,} bytes, and the limit is {SAMPLE_BYTES:,}")
    if math.prod(shape) and needed > size - file.tell():
        raise ValueError("the file is truncated")
    return np.broadcast_to(np.zeros((), dtype), shape)


def _read_data_set(folder: Path, inputs: Sequence[ir.Value]) -> dict[str, Any]:
    """ONNX's layout: input_N.pb holds the Nth input, unless it names another."""
    feed, names = {}, set(map(name_of, inputs))
    for index, path in enumerate(sorted(folder.glob("input_*.pb"), key=_natural_order)):
        value = inputs[index] if index < len(inputs) else None
        with _reading(path):
            name, content = _decode(path.read_bytes(), None if value is None else value.type)
        feed[name if name in names or value is None else name_of(value)] = content
    return feed


def _decode(data: bytes, kind: ir.TypeProtocol | None) -> tuple[str, Any]:
    if isinstance(kind, ir.SequenceType):
        sequence = onnx.SequenceProto.FromString(data)
        return sequence.name, onnx.numpy_helper.to_list(sequence)
    if isinstance(kind, ir.OptionalType):
        optional = onnx.OptionalProto.FromString(data)
        return optional.name, onnx.numpy_helper.to_optional(optional)
    tensor = onnx.TensorProto.FromString(data)
    if tensor.external_data:
        raise ValueError("a sample cannot have external data")
    return tensor.name, onnx.numpy_helper.to_array(tensor)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        DecodeError,
        TypeError,
        KeyError,
        RuntimeError,
        SyntaxError,
        tokenize.TokenError,  # numpy parses a header as Python
    ) as error:
        raise InputError(f"{path}: the file is truncated or damaged ({error})") from error
