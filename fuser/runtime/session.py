"""onnxruntime's sessions. It is imported late, since not every run needs it."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from fuser.errors import RunError
from fuser.files import for_runtime
from fuser.files.weights import from_bytes

Feeds = Mapping[str, Any]

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")


class Session:
    """A loaded model. Types that numpy lacks, such as bfloat16, go in and out as those of `ml_dtypes`."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.output_names: list[str] = [output.name for output in native.get_outputs()]
        ends = [*native.get_inputs(), *native.get_outputs()]
        self._unusual = any(_NOT_IN_NUMPY.fullmatch(end.type) for end in ends)

    def run(self, feeds: Feeds) -> dict[str, Any]:
        try:
            if self._unusual:
                wrapped = {name: _wrapped(array) for name, array in feeds.items()}
                outputs = list(map(_unwrapped, self.native.run_with_ort_values(None, wrapped)))
            else:
                outputs = self.native.run(None, feeds)
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise RunError(_gist(error)) from error
        return dict(zip(self.output_names, outputs, strict=True))


def session_options(optimized: bool, threads: int | None) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or 0
    # An idle session's spinning threads would steal a core from the one being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def open_session(
    model: ir.Model | onnx.ModelProto,
    options: Any,
    providers: Sequence[str] | None,
    expose: Sequence[str] = (),
) -> Session:
    import onnxruntime as ort

    with (
        for_runtime(model, expose)
        if isinstance(model, ir.Model)
        else nullcontext(_bytes(model, expose)) as source
    ):
        try:
            return Session(ort.InferenceSession(source, options, providers=providers, enable_fallback=False))
        except Exception as error:
            raise RunError(_gist(error)) from error


def _bytes(proto: onnx.ModelProto, expose: Sequence[str]) -> bytes:
    """Protobuf merges messages that follow each other, so the proto itself need not change."""
    outputs = onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in expose])
    return proto.SerializeToString() + onnx.ModelProto(graph=outputs).SerializeToString()


def _wrapped(array: Any) -> Any:
    import onnxruntime as ort

    tensor = ir.tensor(array)
    packed = np.frombuffer(tensor.tobytes().ljust(array.nbytes, b"\0"), f"u{array.itemsize}")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(packed.reshape(array.shape), tensor.dtype.value)


def _unwrapped(value: Any) -> Any:
    if not _NOT_IN_NUMPY.fullmatch(value.data_type()):
        return value.numpy().copy()
    size = value.tensor_size_in_bytes()
    raw = np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8)
    return from_bytes(raw, ir.DataType(value.element_type()), ir.Shape(value.shape())).numpy()


def _gist(error: Exception) -> str:
    """onnxruntime's message without its status codes."""
    return " ".join(re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).split())[:400]
