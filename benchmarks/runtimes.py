"""Loads a model for the CPU on onnxruntime or OpenVINO, as a function from inputs to outputs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

from models.feeds import Feed

type Runner = Callable[[Feed], list[Any]]


def session_options(threads: int, *, optimized: bool = True) -> Any:
    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise this model's idle threads take a core from the next one timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def load_onnxruntime(path: Path, threads: int, *, optimized: bool = True) -> Runner:
    options = session_options(threads, optimized=optimized)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: list(session.run(None, feed))


def load_built(path: Path, threads: int) -> Runner:
    """A model of onnxruntime-genai's builder, which takes its positions from the mask."""
    run = load_onnxruntime(path, threads)
    return lambda feed: run({name: value for name, value in feed.items() if name != "position_ids"})


def load_openvino(path: Path, threads: int) -> Runner:
    """In fp32, with dynamic dimensions left dynamic as they are on onnxruntime."""
    # Must precede the import. Unlike `opt_in_out --opt_out`, this doesn't report the opt-out itself.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        # onnxruntime uses sibling hardware threads and pins none; pinning would also bind the caller.
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=False).to_tuple())
