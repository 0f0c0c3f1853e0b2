"""python -m benchmarks.precision: speed, size and agreement in int8 or fp16, beside onnxruntime's tools."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from models.agreement import map_iou
from models.feeds import Feed
from models.zoo import ZOO, ZooModel

from .converters import run_half_converter, run_quantizer
from .runtimes import load_onnxruntime
from .selection import HELD_OUT_SEED, TOOL_SEED
from .table import cell, geometric_mean_cell, markdown_table
from .timing import describe_machine, paired_speedup, time_rounds
from .tools import Tool, attempt, run_fuser, time_tool

TOOL_SAMPLES, HELD_OUT_SAMPLES, HELD_OUT_MAPS = 32, 200, 24
ORIGINAL, FUSER, PEER = "original", "fuser", "onnxruntime"


class Figures(NamedTuple):
    speed: float | None = None
    agreement: float | None = None
    size: float | None = None
    seconds: float | None = None


def tools_for(samples: list[Feed], arguments: argparse.Namespace) -> dict[str, Tool]:
    fuser = partial(run_fuser, samples=samples, precision=arguments.precision, threads=arguments.threads)
    tools: dict[str, Tool] = {FUSER: fuser}
    if arguments.without:
        tools[f"without {arguments.without}"] = partial(fuser, skip=[arguments.without])
    if arguments.peer:
        is_int8 = arguments.precision == "int8"
        tools[PEER] = partial(run_quantizer, samples=samples) if is_int8 else run_half_converter
    return tools


def measure(name: str, model: ZooModel, scratch: Path, arguments: argparse.Namespace) -> dict[str, Figures]:
    assert model.agreement is not None
    is_map = getattr(model.agreement, "func", model.agreement) is map_iou
    feeds = model.feeds(HELD_OUT_MAPS if is_map else HELD_OUT_SAMPLES, HELD_OUT_SEED)
    original = model.path()
    runners = {ORIGINAL: load_onnxruntime(original, arguments.threads)}
    expected = list(map(runners[ORIGINAL], feeds))
    found = {}
    for label, tool in tools_for(model.feeds(TOOL_SAMPLES, TOOL_SEED), arguments).items():
        path, found[label] = scratch / f"{label}.onnx", Figures()
        seconds = attempt(f"{name}: {label}", time_tool, tool, original, path)
        if seconds and (runner := attempt(f"{name}: {label}", load_onnxruntime, path, arguments.threads)):
            runners[label] = runner
            agreement = model.agreement(expected, list(map(runner, feeds)))
            found[label] = Figures(None, agreement, path.stat().st_size / original.stat().st_size, seconds)
    rounds = time_rounds({label: partial(run, feeds[0]) for label, run in runners.items()}, arguments.seconds)
    for label in found.keys() & rounds.keys():
        found[label] = found[label]._replace(speed=paired_speedup(rounds[ORIGINAL], rounds[label]))
    return found


def table(results: dict[str, dict[str, Figures]]) -> str:
    templates = {"speed": "{:.2f}", "agreement": "{:.4f}", "size": "{:.2f}", "seconds": "{:.0f}"}
    rows = [
        {"Model": name}
        | {
            f"{label} {column}": cell(getattr(figures, column), template)
            for column, template in templates.items()
            for label, figures in by_tool.items()
        }
        for name, by_tool in results.items()
    ]
    means = {
        f"{label} speed": geometric_mean_cell([by_tool[label].speed for by_tool in results.values()])
        for label in next(iter(results.values()))
    }
    return markdown_table([*rows, {"Model": "**Geometric mean**"} | means])


def main() -> int:
    models = {name: model for name, model in ZOO.items() if model.agreement}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision")
    parser.add_argument("precision", choices=["int8", "fp16"])
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5, help="timing per candidate")
    parser.add_argument("--without", metavar="PASS", help="also run fuser without this pass")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    arguments = parser.parse_args()
    results = {}
    for number, name in enumerate(arguments.models, 1):
        print(f"[{number}/{len(arguments.models)}] {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = measure(name, models[name], Path(scratch), arguments)
    print(f"{arguments.precision} over the fp32 original on {describe_machine()}.\n\n{table(results)}")
    return int(any(by_tool[FUSER].speed is None for by_tool in results.values()))


if __name__ == "__main__":
    sys.exit(main())
