"""The options of the CUDA and OpenVINO providers, and whether this machine has them."""

import json
from functools import cache
from importlib.util import find_spec

import numpy as np
import onnx

from fuser.errors import RunError
from fuser.files import from_proto
from fuser.runtime.process import Worker
from fuser.runtime.session import Session, Settings

CUDA, OPENVINO = "CUDAExecutionProvider", "OpenVINOExecutionProvider"
OPENVINO_CONFIG = {"INFERENCE_PRECISION_HINT": "f32"}
"""Makes OpenVINO keep to the model's types. Any other hint overrides the layers that must stay in fp32."""

_PROBE = """<ir_version: 8, opset_import: ["": 13]>
    probe (float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y) <float[1, 1, 1, 1] w = {2}> { y = Conv(x, w) }"""
"""A Conv, since the CUDA provider starts without cuDNN and then fails at the first one."""


@cache
def why_missing(provider: str) -> str:
    """Why the provider cannot run here and what to install, or nothing if it can."""
    if provider == OPENVINO and find_spec("onnxruntime_ep_openvino") is None:
        return "its provider is not installed. On an Intel CPU, run `pip install onnxruntime-ep-openvino`"
    try:
        if provider == CUDA and CUDA not in Worker.current().call("providers"):
            return (
                "this onnxruntime has no CUDA provider. With an NVIDIA GPU, run "
                "`pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'`"
            )
        settings = Settings(provider, provider_options(provider, threads=1, timed=False))
        Session(from_proto(onnx.parser.parse_model(_PROBE)), settings).run(
            {"x": np.ones([1] * 4, np.float32)}
        )
    except RunError as error:
        return str(error).rstrip(".")
    return ""


def provider_options(provider: str, threads: int | None, timed: bool) -> dict[str, str]:
    if provider == OPENVINO:
        return {
            "load_config": json.dumps({"CPU": OPENVINO_CONFIG | {"INFERENCE_NUM_THREADS": str(threads or 0)}})
        }
    # Users have TF32 on. It rounds products to 10 bits, which verification would take for a wrong rewrite.
    return {"use_tf32": "0"} if provider == CUDA and not timed else {}
