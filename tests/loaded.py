"""The graph that onnxruntime runs, after its own optimizations."""

import platform
import tempfile
from collections import Counter
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest

needs_blocked_layout = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="the blocked layout is x86's"
)


def kernels(model):
    """The operators that the runtime runs, with a star on the blocked ones."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.optimized_model_filepath = str(Path(folder, "loaded.onnx"))
        ort.InferenceSession(model.SerializeToString(), options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    return Counter(node.op_type + "*" * (node.domain == "com.microsoft.nchwc") for node in nodes)
