"""Samples that are arrays already, in memory or in files. Nothing here unpickles a user's file."""

import itertools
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
PICKLED = "it holds pickled objects, which are never loaded; save plain arrays with numpy.savez"
_UNKNOWN = (
    "not a .npz, .npy or .txt file, or a picture such as JPEG or PNG; --preprocess reads any other kind"
)


@dataclass(frozen=True)
class Stored:
    """One of the user's samples, not yet read."""

    label: str
    """Names the sample in messages."""
    read: Callable[[], Mapping[str, Any]]
    peek: Callable[[], Mapping[str, Any]]
    """As `read`, but an array may be a blank of the right shape and type, which takes no memory."""
    files: Sequence[Path] = ()


@dataclass(frozen=True)
class Dataset:
    """All of the user's samples."""

    samples: Sequence[Stored]
    description: str
    """For the summary."""
    files: Sequence[Path] = ()
    """What else they were made from, such as a tokenizer."""


class Spool:
    """Parks samples in a private folder: they are made once, needed many times, and may not fit in memory."""

    def __init__(self) -> None:
        self._folder, self._numbers = tempfile.TemporaryDirectory(prefix="fuser-"), itertools.count()

    def park[T](self, content: T) -> Callable[[], T]:
        """Returns the function that reads it back."""
        name = str(next(self._numbers))
        try:
            Path(self._folder.name, name).write_bytes(pickle.dumps(content, pickle.HIGHEST_PROTOCOL))
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a folder with room for the samples"
            ) from error
        return lambda: pickle.loads(Path(self._folder.name, name).read_bytes())

    def sample(self, label: str, feed: Mapping[str, Any], files: Sequence[Path] = ()) -> Stored:
        return Stored(label, read := self.park(feed), read, files)


def in_memory(given: Any) -> list[Stored]:
    """The samples in one feed, or in a sequence or an iterable of feeds."""
    if isinstance(given, Mapping | np.ndarray):
        given = [given]
    if not isinstance(given, Iterable):
        raise InputError(f"samples must be a path, a dict of arrays or a list of dicts, not {given!r}")
    if isinstance(given, Sequence):
        readers = [partial(_item, given, index) for index in range(len(given))]
        found = [Stored(f"sample {index}", read, read) for index, read in enumerate(readers)]
    else:
        spool, labelled = Spool(), ((f"sample {index}", each) for index, each in enumerate(given))
        found = [spool.sample(label, as_feed(label, each)) for label, each in labelled]
    if not found:
        raise InputError("samples is empty")
    return found


def _item(feeds: Sequence[Any], index: int) -> Mapping[str, Any]:
    return as_feed(f"sample {index}", feeds[index])


def as_feed(label: str, feed: Any) -> dict[str, Any]:
    """A dict of arrays by name. A lone array, or a tensor of another library, is named `UNNAMED`."""
    if isinstance(feed, Mapping):
        return dict(feed)
    if not hasattr(feed, "__array__"):
        raise InputError(f"{label}: expected a dict from input names to arrays, not a {type(feed).__name__}")
    return {UNNAMED: feed}


def in_folder(folder: Path, inputs: Sequence[ir.Value]) -> list[Stored]:
    """The samples in a folder's .npz files, or else in its test data sets, or else in its .npy files."""
    with reading(folder), os.scandir(folder) as listing:
        entries = [each for each in listing if not each.name.startswith(".")]

    def numpy_files(suffix: str) -> list[Stored]:
        paths = (Path(each) for each in entries if each.name.lower().endswith(suffix) and not each.is_dir())
        return [numpy_file(path, inputs) for path in sorted(paths, key=_natural_order)]

    def data_sets() -> list[Stored]:
        folders = sorted((Path(each) for each in entries if each.is_dir()), key=_natural_order)
        return [
            Stored(str(each), read := partial(_read_data_set, each, inputs), read, list(each.iterdir()))
            for each in (folder, *folders)
            if any(each.glob("input_*.pb"))
        ]

    return numpy_files(".npz") or data_sets() or numpy_files(".npy")


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def numpy_file(path: Path, inputs: Sequence[ir.Value]) -> Stored:
    read = partial(_read_numpy, path, {UNNAMED, *map(name_of, inputs)})
    return Stored(str(path), partial(read, _array), partial(read, _blank), [path])


def _read_numpy(path: Path, wanted: set[str], decode: Callable[[IO[bytes], int], Array]) -> dict[str, Any]:
    """An array that is not `wanted`, such as a label, is only listed."""
    with reading(path), path.open("rb") as file:
        magic = file.read(len(np.lib.format.MAGIC_PREFIX))
        file.seek(0)
        if magic == np.lib.format.MAGIC_PREFIX:
            return {UNNAMED: decode(file, path.stat().st_size)}
        if not magic.startswith(b"PK"):
            raise ValueError(PICKLED if magic.startswith(b"\x80") else _UNKNOWN)
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith(".pkl") for name in archive.namelist()):
                raise ValueError(PICKLED)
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
        raise ValueError(PICKLED)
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
        with reading(path):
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
def reading(path: Path) -> Iterator[None]:
    """Turns the errors of reading a file into an InputError that names it."""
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
