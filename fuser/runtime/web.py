"""Runs models on onnxruntime-web's WebAssembly backend, in a Node process."""

import json
import subprocess
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx_ir as ir

from fuser import limits
from fuser.errors import RunError
from fuser.graph.queries import stored_tensors, top_graphs
from fuser.runtime.process import Worker
from fuser.runtime.session import Feeds, Session
from fuser.targets.target import WEB

LIKE_WEB = {"optimization.disable_specified_optimizers": "NchwcTransformer"}
"""Makes the CPU provider do without the blocked layout, as WebAssembly does."""

# V8 starts a function as quickly compiled code, which would be timed until the optimized code is ready.
_NODE = ("node", "--no-liftoff", "--wasm-lazy-compilation")
_PROGRAM = Path(__file__).with_name("web_worker.cjs")
_LENGTH_BYTES = 4


class WebSession(Session):
    """A session whose inputs and outputs are tensors of numpy's own types, as JavaScript needs them."""

    def prepared(self, feeds: Feeds) -> dict[str, Any]:
        for name, fed in feeds.items():
            if (
                not isinstance(fed, np.ndarray)
                or fed.dtype.type.__module__ != "numpy"
                or fed.dtype.kind == "c"
            ):
                raise RunError(f"{WEB} cannot take the type of the input {name!r}")
        return dict(feeds)

    def end_profiling(self) -> str:
        return str(self.call("end_profiling"))

    def _open(self) -> None:
        if isinstance(model := self._model, ir.Model):
            for value in (*model.graph.inputs, *model.graph.outputs):
                if not isinstance(value.type, ir.TensorType | None):
                    raise RunError(f"{WEB} passes only tensors, and {value.name!r} is not one")
        super()._open()

    def _current_worker(self) -> Worker:
        return _worker(self._settings.threads)

    def _most_bytes(self) -> int:
        return limits.WEB_IN_MEMORY_BYTES


def why_no_web(threads: int | None) -> str:
    """Why onnxruntime-web cannot run here and what to install, or nothing if it can."""
    try:
        if not _package():
            return f"Node does not find it. Run `npm install {WEB}` in this folder"
        web_version(threads)
    except OSError:
        return f"it needs Node, and then `npm install {WEB}` in this folder"
    except RunError:
        return f"Node cannot load {_package()}. Install it again, under Node 26 or newer"
    return ""


def web_version(threads: int | None) -> str:
    return str(_worker(threads).call("version"))


@cache
def _package() -> str:
    """The package's file, if a script in the current folder could `require` it."""
    command = [_NODE[0], "--print", f"require.resolve('{WEB}')"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()


def _worker(threads: int | None) -> Worker:
    """There is one for each number of threads, since all sessions of a process share theirs."""
    return _NodeWorker.current(*_NODE, _PROGRAM, _package(), str(threads or 0))


class _NodeWorker(Worker):
    """Talks to `web_worker.cjs`, which describes the messages."""

    def call(self, function: str, *arguments: Any, seconds: float = limits.RUN_SECONDS) -> Any:
        if function == "load":
            key, source, settings = arguments
            wanted = {name: settings[name] for name in ("optimized", "attributes", "entries")}
            arguments = key, _with_weights(source), wanted
        return super().call(function, *arguments, seconds=seconds)

    def _write(self, request: object, pipe: IO[bytes]) -> None:
        buffers: list[bytes] = []
        body = _encoded(request, buffers)
        header = json.dumps({"sizes": list(map(len, buffers)), "body": body}).encode()
        pipe.writelines([len(header).to_bytes(_LENGTH_BYTES, "little"), header, *buffers])

    def _read(self, pipe: IO[bytes]) -> Any:
        def read(size: int) -> bytearray:
            if len(found := pipe.read(size)) < size:
                raise EOFError
            return bytearray(found)

        header = json.loads(read(int.from_bytes(read(_LENGTH_BYTES), "little")))
        return _decoded(header["body"], list(map(read, header["sizes"])))


def _with_weights(source: bytes | str) -> dict[str, Any]:
    """The model and the weights files that it names, which WebAssembly cannot open by itself."""
    if isinstance(source, bytes):
        return {"model": source, "weights": []}
    model = ir.load(source, format="protobuf")
    tensors = (tensor for body in top_graphs(model) for tensor in stored_tensors(body))
    files = {str(each.location): each.path for each in tensors if isinstance(each, ir.ExternalTensor)}
    return {"model": source, "weights": [{"path": name, "data": path} for name, path in files.items()]}


def _encoded(item: Any, buffers: list[bytes]) -> Any:
    """`item` as JSON in which a list starts with its kind. Bytes go to `buffers`."""
    if isinstance(item, list | tuple):
        return ["list", [_encoded(each, buffers) for each in item]]
    if isinstance(item, dict):
        return ["map", [(key, _encoded(each, buffers)) for key, each in item.items()]]
    if isinstance(item, bytes):
        buffers.append(item)
        return ["bytes", len(buffers) - 1]
    if not isinstance(item, np.ndarray):
        return item
    if item.dtype.kind in "OSUT":
        texts = [
            each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in item.flat
        ]
        return ["tensor", texts, "string", item.shape]
    buffers.append(item.tobytes())
    return ["tensor", len(buffers) - 1, item.dtype.name, item.shape]


def _decoded(item: Any, buffers: list[bytearray]) -> Any:
    match item:
        case ["list", items]:
            return [_decoded(each, buffers) for each in items]
        case ["tensor", texts, "string", shape]:
            return np.array(texts, object).reshape(shape)
        case ["tensor", index, "int4" | "uint4" as dtype, shape]:  # packed, so as `worker.py` gives them
            return ir.DataType[dtype.upper()].value, shape, buffers[index]
        case ["tensor", index, dtype, shape]:
            return np.frombuffer(buffers[index], dtype).reshape(shape)
    return item
