"""The program that holds onnxruntime's sessions, in a process of its own.

It reads pickled requests from stdin and answers on stdout. It imports nothing of fuser, so it starts quickly.
"""

import ctypes
import os
import pickle
import re
import signal
import threading
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import onnxruntime as ort

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
_sessions: dict[int, Any] = {}

type Feeds = dict[str, Any]
"""A tensor of a type that numpy lacks travels as (ONNX's number for the type, shape, bytes)."""


def load(key: int, source: bytes | str, settings: dict[str, Any]) -> list[str]:
    """Open a session with `session.Settings`, and return the names of its outputs."""
    options, provider = ort.SessionOptions(), settings["provider"]
    options.log_severity_level, options.intra_op_num_threads = 4, settings["threads"] or 0
    if not settings["optimized"]:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # An idle session's spinning threads would steal a core from the one being timed.
    for entry in {"session.force_spinning_stop": "1", **settings["entries"]}.items():
        options.add_session_config_entry(*entry)
    for attribute in settings["attributes"].items():
        setattr(options, *attribute)
    for library in settings["libraries"]:
        options.register_custom_ops_library(library)
    providers = [(provider, settings["provider_options"])]
    if provider == "CUDAExecutionProvider":
        _load_cuda_libraries()
    elif provider == "OpenVINOExecutionProvider":
        options.add_provider_for_devices([_openvino_device(provider)], providers.pop()[1])
    session = ort.InferenceSession(source, options, providers=providers or None, enable_fallback=False)
    if provider not in session.get_providers():  # onnxruntime would quietly use the CPU instead
        raise RuntimeError(f"{provider} did not start: its device, driver or libraries are missing")
    _sessions[key] = session
    return [output.name for output in session.get_outputs()]


def check_library(library: str) -> None:
    ort.SessionOptions().register_custom_ops_library(library)


def run(key: int, feeds: Feeds, outputs: list[str]) -> list[Any]:
    return [
        _unwrapped(each) if isinstance(each, ort.OrtValue) else each
        for each in _bound(key, feeds, outputs or None)()
    ]


def time_in_turns(runs: list[tuple[int, Feeds]], rounds: int) -> list[list[float]]:
    """The milliseconds of each session in each round. The order alternates."""
    calls, times = [_bound(*each) for each in runs], [[0.0] * len(runs) for _ in range(rounds)]
    for number, row in enumerate(times):
        for index in range(len(calls))[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            calls[index]()
            row[index] = (time.perf_counter() - start) * 1000
    return times


def end_profiling(key: int) -> str:
    return str(_sessions[key].end_profiling())


def nodes_on(key: int, provider: str) -> list[tuple[str, str]]:
    """The name and operator of each node that the session gave to a provider."""
    parts = _sessions[key].get_provider_graph_assignment_info()
    return [(n.name, n.op_type) for part in parts if part.ep_name == provider for n in part.get_nodes()]


def providers() -> list[str]:
    return list(ort.get_available_providers())


def version() -> str:
    return str(ort.__version__)


def _bound(key: int, feeds: Feeds, outputs: list[str] | None = None) -> Callable[[], Any]:
    session = _sessions[key]
    if not any(_NOT_IN_NUMPY.fullmatch(end.type) for end in (*session.get_inputs(), *session.get_outputs())):
        return lambda: session.run(outputs, feeds)
    wrapped = {name: _wrapped(fed) for name, fed in feeds.items()}
    return lambda: session.run_with_ort_values(outputs, wrapped)


def _wrapped(fed: Any) -> Any:
    if isinstance(fed, tuple):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(fed[2].reshape(fed[1]), fed[0])
    return ort.OrtValue.ortvalue_from_numpy(fed)


def _unwrapped(value: Any) -> Any:
    if not _NOT_IN_NUMPY.fullmatch(value.data_type()):
        return value.numpy().copy()
    size = value.tensor_size_in_bytes()
    return value.element_type(), value.shape(), ctypes.string_at(value.data_ptr(), size) if size else b""


@cache
def _load_cuda_libraries() -> None:
    ort.preload_dlls()  # those that pip installs are not on the loader's path


@cache
def _openvino_device(provider: str) -> Any:
    if not any(each.ep_name == provider for each in ort.get_ep_devices()):
        library = import_module("onnxruntime_ep_openvino").get_library_path()
        ort.register_execution_provider_library("openvino", library)
    for device in ort.get_ep_devices():
        if device.ep_name == provider and device.ep_metadata.get("ov_device") == "CPU":
            return device
    raise RuntimeError("its provider offers no device on this machine, and needs an Intel CPU")


def _exit_with_parent(parent: int) -> None:
    """An endless run would otherwise outlive a parent that was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _answer(function: str, arguments: tuple[Any, ...]) -> bytes:
    try:
        return pickle.dumps((True, globals()[function](*arguments)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        return pickle.dumps((False, str(error) or type(error).__name__))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        function, arguments = pickle.load(requests)
        if function == "close":
            _sessions.pop(arguments[0], None)
        else:
            _replies.write(_answer(function, arguments))
            _replies.flush()
        del arguments
    os._exit(0)


if __name__ == "__main__":
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the replies
    _serve()
