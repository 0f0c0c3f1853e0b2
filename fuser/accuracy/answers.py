"""The original's answers to the samples. They are computed once and kept on disk, so memory stays flat."""

import pickle
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser.errors import RunError
from fuser.files.weights import no_scratch_space
from fuser.graph.queries import Array
from fuser.graph.seeding import has_random_nodes
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture
from fuser.samples import Sample

_IN_MEMORY_BYTES = 2**24


class Answers:
    """The original's outputs by sample. Raises RunError where it does not run, or InputError for a sample."""

    def __init__(
        self, original: ir.Model, runtime: Runtime, feeds: Sequence[Feeds], outputs: Collection[str]
    ) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix="fuser-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        # Two sessions draw the same numbers only if they have run equally often, so each then runs once.
        self.is_random = has_random_nodes(original)
        capture = None
        for each in feeds:
            capture = Capture(runtime, original) if capture is None or self.is_random else capture
            try:
                found = capture.run(each)
                self._offsets.append(self._file.tell())
                pickle.dump({name: found[name] for name in outputs}, self._file, pickle.HIGHEST_PROTOCOL)
            except RunError as error:
                raise Sample.blamed(each, error) from None
            except OSError as error:
                raise no_scratch_space(error) from error

    def __getitem__(self, index: int) -> dict[str, Any]:
        self._file.seek(self._offsets[index])
        answers: dict[str, Any] = pickle.load(self._file)
        return answers


def as_array(output: Any) -> Array:
    """Any output as one array, with floats as float32 or wider."""
    if isinstance(output, Mapping):
        output = [output[key] for key in sorted(output)]
    elif isinstance(output, list) and output:
        parts = [as_array(each) for each in output]
        output = np.stack(parts) if isinstance(output[0], Mapping) else np.concatenate(parts, axis=None)
    array = np.asarray([] if output is None else output)
    return array.astype(np.float32) if "float" in array.dtype.name and array.itemsize < 4 else array
