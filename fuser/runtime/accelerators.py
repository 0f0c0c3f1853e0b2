"""Opens sessions on the CUDA and OpenVINO providers, and finds out whether this machine has them."""

import json
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import DataType

from fuser.errors import RunError
from fuser.runtime.emulation import half_types
from fuser.runtime.session import Session, open_session, session_options

CUDA, OPENVINO = "CUDAExecutionProvider", "OpenVINOExecutionProvider"
_PLUGIN = "onnxruntime_ep_openvino"
_PROBE = '<ir_version: 8, opset_import: ["": 13]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'


@cache
def why_missing(provider: str) -> str:
    """Why the provider cannot run here and what to install, or nothing if it can."""
    import onnxruntime as ort

    if provider == CUDA and CUDA not in ort.get_available_providers():
        return (
            "this onnxruntime has no CUDA provider. With an NVIDIA GPU, run "
            "`pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'`"
        )
    if provider == OPENVINO and find_spec(_PLUGIN) is None:
        return "its provider is not installed. On an Intel CPU, run `pip install onnxruntime-ep-openvino`"
    try:
        probe = ir.from_proto(onnx.parser.parse_model(_PROBE))
        open_on(provider, probe, session_options(True, 1)).run({"x": [1.0]})
    except RunError as error:
        return str(error).rstrip(".")
    return ""


def open_on(provider: str, model: ir.Model, options: Any, expose: Sequence[str] = ()) -> Session:
    """Raises RunError where onnxruntime would quietly use the CPU provider instead."""
    if provider == CUDA:
        _load_cuda_libraries()
        # TF32 rounds fp32 products to 10 bits, which verification would take for a wrong rewrite.
        providers: Any = [(CUDA, {"use_tf32": "0"})]
    else:
        options.add_provider_for_devices([_openvino_device()], _openvino_settings(model, options))
        providers = None
    session = open_session(model, options, providers, expose)
    session.native.disable_fallback()
    if provider not in session.native.get_providers():
        raise RunError(f"{provider} did not start: its device, driver or libraries are missing")
    return session


@cache
def _load_cuda_libraries() -> None:
    import onnxruntime as ort

    ort.preload_dlls()  # those that pip installs are not on the loader's path


@cache
def _openvino_device() -> Any:
    import onnxruntime as ort

    devices = [each for each in ort.get_ep_devices() if each.ep_name == OPENVINO]
    if not devices:
        try:
            ort.register_execution_provider_library("openvino", import_module(_PLUGIN).get_library_path())
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise RunError(f"its provider does not load: {error}") from error
        devices = [each for each in ort.get_ep_devices() if each.ep_name == OPENVINO]
    for device in devices:
        if device.ep_metadata.get("ov_device") == "CPU":
            return device
    raise RunError("its provider offers no device on this machine, and needs an Intel CPU")


def _openvino_settings(model: ir.Model, options: Any) -> dict[str, str]:
    """Left to itself, OpenVINO runs an fp32 model in bf16 wherever the CPU can."""
    halves = half_types(model)
    hint = "bf16" if DataType.BFLOAT16 in halves else "f16" if halves else "f32"
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": str(options.intra_op_num_threads)}
    return {"load_config": json.dumps({"CPU": settings})}
