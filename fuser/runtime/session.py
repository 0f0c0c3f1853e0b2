"""onnxruntime's sessions. It is imported late, since not every run needs it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from fuser.errors import RunError
from fuser.files import to_proto

Feeds = Mapping[str, Any]


class Session:
    """A loaded model."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.output_names: list[str] = [output.name for output in native.get_outputs()]

    def run(self, feeds: Feeds) -> dict[str, Any]:
        try:
            return dict(zip(self.output_names, self.native.run(None, feeds), strict=True))
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise RunError(_gist(error)) from error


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

    proto = to_proto(model) if isinstance(model, ir.Model) else model
    declared = len(proto.graph.output)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in expose)
    try:
        return Session(ort.InferenceSession(proto.SerializeToString(), options, providers=providers))
    except Exception as error:
        raise RunError(_gist(error)) from error
    finally:
        del proto.graph.output[declared:]


def _gist(error: Exception) -> str:
    """onnxruntime's message without its status codes."""
    return " ".join(re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).split())[:400]
