"""python -m benchmarks.memory: fuser's peak memory on generated models of gigabytes."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

from models.feeds import save_feeds
from models.llama import stored_in, write_llama

from .results import stored_bytes
from .table import cell, markdown_table
from .timing import describe_machine

GIB = 2**30
UNCHECKED = ("--no-verify", "--no-tune")
SETTINGS: dict[str, Sequence[str]] = {
    "unverified": UNCHECKED,
    "verified": ("--no-tune",),
    "verified-timed": (),
    "fp16": ("--precision", "fp16", "--no-tune"),
    "bf16": ("--precision", "bf16", "--target", "cuda", "--no-tune"),
    "int8": ("--precision", "int8", "--no-tune"),
    "int4": ("--precision", "int4", "--no-tune"),
    "int8-timed": ("--precision", "int8"),
    "int4-timed": ("--precision", "int4"),
}
DEFAULT_SETTINGS = {
    "dense": ["unverified", "verified", "verified-timed", "fp16", "bf16", "int8"],
    "llama": ["int8-timed", "int4-timed"],
}
_ROWS_AT_ONCE = 256


class Usage(NamedTuple):
    peak_bytes: int
    seconds: float


def write_model(folder: Path, weight_bytes: int, width: int) -> Path:
    """Dense layers, each with a scale to fold into its weights, and a folder of `samples` beside them."""
    rng, size = np.random.default_rng(0), 4 * width**2
    rows = rng.standard_normal((_ROWS_AT_ONCE, width), np.float32) * np.float32((2 / width) ** 0.5)
    nodes, tensors, layers = [], [], weight_bytes // size
    with (folder / "weights.bin").open("wb") as file:
        for i in range(layers):
            shifts = rng.permutation(width)[: width // _ROWS_AT_ONCE]
            weights = stored_in(file, f"w{i}", np.vstack([np.roll(rows, shift, axis=1) for shift in shifts]))
            scale = rng.uniform(0.9, 1.1, width).astype(np.float32)
            tensors += [weights, numpy_helper.from_array(scale, f"s{i}")]
            nodes += [
                helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
                helper.make_node("Mul", [f"p{i}", f"s{i}"], [f"q{i}"]),
                helper.make_node("Relu", [f"q{i}"], [f"x{i + 1}"]),
            ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["N", width]) for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "dense", [first], [last], tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    save_feeds([{"x0": rng.standard_normal((2, width), np.float32)} for _ in range(4)], folder / "samples")
    return folder / "model.onnx"


def measure(source: Path, destination: Path, flags: Sequence[str | Path]) -> Usage:
    """The resident sets of fuser and its worker together, which count pages of mapped files too."""
    command = [sys.executable, "-m", "fuser", "optimize", source, destination, *flags]
    start, peak = time.perf_counter(), 0
    with psutil.Popen([*command, "--samples", source.with_name("samples")], stdout=sys.stderr) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(peak, time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory")
    parser.add_argument("model", nargs="?", choices=DEFAULT_SETTINGS, default="dense")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS)
    parser.add_argument("--target", choices=["onnx", "cpu"], default="onnx")
    parser.add_argument("--gib", type=float, default=2.5, help="the size of the dense model's weights")
    parser.add_argument(
        "--width", type=int, help="of a layer; a multiple of 256 (default: 4096, or llama's 2048)"
    )
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model == "llama":
            source = write_llama(Path(folder), arguments.width or 2048)
        else:
            source = write_model(Path(folder), int(arguments.gib * GIB), arguments.width or 4096)
        weight_bytes = source.with_name("weights.bin").stat().st_size
        for name in arguments.settings or DEFAULT_SETTINGS[arguments.model]:
            with tempfile.TemporaryDirectory() as results:
                result = Path(results, "out.onnx")
                peak, seconds = measure(source, result, ["--target", arguments.target, *SETTINGS[name]])
                size = stored_bytes(result) / weight_bytes
            figures = {
                "peak GiB": peak / GIB,
                "over the weights": peak / weight_bytes,
                "size": size,
                "seconds": seconds,
            }
            rows.append({"setting": name} | {header: cell(figure) for header, figure in figures.items()})
    print(f"{weight_bytes / 4e9:.2f} billion parameters on {describe_machine()}.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
