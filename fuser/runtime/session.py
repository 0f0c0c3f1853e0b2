"""A model that onnxruntime has loaded."""

import itertools
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from fuser import limits
from fuser.errors import InputError, RunError
from fuser.files import for_runtime
from fuser.files.weights import from_bytes
from fuser.graph.operators import FLOATS
from fuser.options import PathLike
from fuser.runtime.process import Worker

CPU = "CPUExecutionProvider"
type Feeds = Mapping[str, Any]
_keys = itertools.count()


@dataclass(frozen=True)
class Settings:
    """How to open a session."""

    provider: str = CPU
    provider_options: dict[str, str] = field(default_factory=dict)
    optimized: bool = True
    threads: int | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    """Of onnxruntime's SessionOptions."""
    entries: dict[str, str] = field(default_factory=dict)
    """Its configuration entries."""
    libraries: tuple[str, ...] = ()
    """Of custom operators."""


class Session:
    """Runs a model. Types that numpy lacks, such as bfloat16, go in and out as those of `ml_dtypes`."""

    def __init__(self, model: ir.Model | Path, settings: Settings, expose: Sequence[str] = ()) -> None:
        """`expose` names inner tensors to return too. Raises RunError if the model does not load."""
        self._model, self._settings, self._expose, self._key = model, settings, expose, next(_keys)
        self._open()

    def run(
        self, feeds: Feeds, seconds: float = limits.RUN_SECONDS, outputs: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The `outputs`, or all of them, by name."""
        found = self.call("run", self.prepared(feeds), list(outputs), seconds=seconds)
        return dict(zip(outputs or self._output_names, map(_unpacked, found), strict=True))

    def prepared(self, feeds: Feeds) -> dict[str, Any]:
        """The feeds as the worker takes them."""
        return {name: _packed(fed) for name, fed in feeds.items()}

    def call(self, function: str, *arguments: Any, seconds: float = limits.RUN_SECONDS) -> Any:
        """Call a function of `worker.py` on this session."""
        return self._live_worker().call(function, self._key, *arguments, seconds=seconds)

    def end_profiling(self) -> str:
        """The profile of all runs so far, as JSON."""
        return Path(self.call("end_profiling")).read_text("utf-8")

    @staticmethod
    def time_in_turns(runs: Sequence[tuple[Session, Feeds]], rounds: int) -> list[list[float]]:
        """For each round, the milliseconds that each session took on its feeds."""
        (worker,) = {session._live_worker() for session, _ in runs}
        times: list[list[float]] = worker.call(
            "time_in_turns", [(session._key, session.prepared(feeds)) for session, feeds in runs], rounds
        )
        return times

    def _live_worker(self) -> Worker:
        if not self._worker.is_alive:  # another session has taken it down
            self._open()
        return self._worker

    def _current_worker(self) -> Worker:
        return Worker.current()

    def _most_bytes(self) -> int:
        return limits.IN_MEMORY_BYTES

    def _open(self) -> None:
        model, self._worker = self._model, self._current_worker()
        weakref.finalize(self, self._worker.close, self._key).atexit = False
        in_a_file = isinstance(model, Path) and nullcontext(str(model.absolute()))
        with in_a_file or for_runtime(model, self._expose, self._most_bytes()) as source:  # type: ignore[arg-type]
            self._output_names: list[str] = self._worker.call("load", self._key, source, vars(self._settings))


def custom_libraries(paths: Sequence[PathLike]) -> tuple[str, ...]:
    """The absolute paths of libraries of custom operators. Raises InputError if one does not load."""
    libraries = {str(Path(each).resolve()): each for each in paths}
    for library, given in libraries.items():
        if not Path(library).is_file():
            raise InputError(f"--custom-ops {given}: no such file")
        try:
            Worker.current().call("check_library", library)
        except RunError as error:
            raise InputError(f"--custom-ops {given}: onnxruntime cannot load it: {error}") from error
    return tuple(libraries)


def _packed(fed: Any) -> Any:
    if not isinstance(fed, np.ndarray) or fed.dtype.type.__module__ != "ml_dtypes":
        return fed
    tensor = ir.tensor(fed)
    raw = np.frombuffer(tensor.tobytes().ljust(fed.nbytes, b"\0"), f"u{fed.itemsize}")
    return tensor.dtype.value, fed.shape, raw


def _unpacked(output: Any) -> Any:
    if not isinstance(output, tuple):
        return output
    dtype, shape, raw = output
    return from_bytes(np.frombuffer(raw, np.uint8), ir.DataType(dtype), ir.Shape(shape)).numpy()


def typed_for(model: ir.Model, feeds: Feeds) -> Feeds:
    """The feeds in the float types of the model's own inputs, which --convert-io changes."""
    types = {value.name: value.dtype for value in model.graph.inputs if value.dtype in FLOATS}
    with np.errstate(over="ignore"):
        return {
            name: fed.astype(dtype.numpy(), copy=False)
            if (dtype := types.get(name)) and hasattr(fed, "astype")
            else fed
            for name, fed in feeds.items()
        }
