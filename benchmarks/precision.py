"""python -m benchmarks.precision: speed, size and answers in a lower precision, beside other quantizers."""

import argparse
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from models.agreement import Run, accuracy
from models.feeds import SHARES
from models.trained import ZooModel

from .converters import run_half_converter, run_nncf, run_quantizer
from .runtimes import Runner, load_onnxruntime, load_openvino
from .selection import HELD_OUT_SEED, Subject, add_selection_arguments, selected_subjects
from .table import cell, geometric_mean_cell, markdown_table
from .timing import describe_machine, paired_speedup, time_rounds
from .tools import Tool, attempt, run_fuser, time_tool

TOOL_SAMPLES, FEWEST_HELD_OUT, RUNS = 32, 18, 3
HELD_OUT_SEEDS = range(HELD_OUT_SEED, SHARES)
HELD_OUT_SECONDS, HELD_OUT_BYTES = 20, 2**29
ORIGINAL, FUSER, QUANTIZER, NNCF = "original", "fuser", "onnxruntime", "NNCF"


class Figures(NamedTuple):
    speeds: dict[int, float]
    """By the number of threads."""
    answers: str
    size: float
    seconds: float


def tools_for(subject: Subject, arguments: argparse.Namespace) -> dict[str, Tool]:
    samples = subject.tool_samples(TOOL_SAMPLES)
    options = {"precision": arguments.precision, "target": arguments.target, "threads": arguments.threads[0]}
    fuser = partial(run_fuser, samples=samples, **options)
    tools: dict[str, Tool] = {FUSER: fuser}
    if arguments.without:
        tools[f"without {arguments.without}"] = partial(fuser, skip=[arguments.without])
    if arguments.peers and arguments.precision == "int8":
        tools |= {
            QUANTIZER: partial(run_quantizer, samples=samples),
            NNCF: partial(run_nncf, samples=samples),
        }
    elif arguments.peers and arguments.precision == "fp16":
        tools[QUANTIZER] = run_half_converter
    return tools


def load(path: Path, threads: int) -> Runner:
    return (load_openvino if path.suffix == ".xml" else load_onnxruntime)(path, threads)


def held_out_count(model: ZooModel, original: Runner, most: int) -> int:
    """For each seed. Fewer for a model that is slow or has large inputs or outputs."""
    (feed,) = model.feeds(1, HELD_OUT_SEED)
    seconds = median(time_rounds({ORIGINAL: partial(original, feed)}, 0)[ORIGINAL])
    size = sum(each.nbytes for each in (*feed.values(), *original(feed)))
    return int(max(FEWEST_HELD_OUT, min(most, HELD_OUT_SECONDS / seconds, HELD_OUT_BYTES / size))) // len(
        HELD_OUT_SEEDS
    )


def judged(model: ZooModel, expected: Run, actual: Run, int4: bool) -> str:
    """The agreement, the accuracy where there are labels, and whether that counts as keeping the answers."""
    assert model.agreement is not None
    count = len(expected) // len(HELD_OUT_SEEDS)
    labels = [label for seed in HELD_OUT_SEEDS for label in model.labels(count, seed) or ()] or None
    text = f"{model.agreement(expected, actual):.4g}"
    text += f"; {accuracy(actual, labels):.3f} of {accuracy(expected, labels):.3f}" if labels else ""
    return text + ("" if model.kept(expected, actual, labels, int4=int4) else " (lost)")


def measure(subject: Subject, scratch: Path, arguments: argparse.Namespace) -> dict[str, Figures | None]:
    model, original, tools = subject.model, subject.original(scratch), tools_for(subject, arguments)
    assert isinstance(model, ZooModel)
    reference = load(original, arguments.threads[-1])
    count = held_out_count(model, reference, arguments.count)
    feeds = [feed for seed in HELD_OUT_SEEDS for feed in model.feeds(count, seed)]
    expected, files = list(map(reference, feeds)), {ORIGINAL: original}

    def run_tool(label: str) -> Figures:
        (scratch / label).mkdir()
        path = scratch / label / ("model.xml" if label == NNCF else "model.onnx")
        seconds = time_tool(tools[label], original, path)
        actual = list(map(load(path, arguments.threads[-1]), feeds))
        files[label] = path
        answers = judged(model, expected, actual, arguments.precision == "int4")
        return Figures({}, answers, path.stat().st_size / original.stat().st_size, seconds)

    found = {label: attempt(f"{subject.name}: {label}", run_tool, label) for label in tools}
    for threads in arguments.threads:
        runners = {label: partial(load(path, threads), feeds[0]) for label, path in files.items()}
        runs = [time_rounds(runners, arguments.seconds / RUNS) for _ in range(RUNS)]
        for label, figures in found.items():
            if figures:
                figures.speeds[threads] = median(paired_speedup(run[ORIGINAL], run[label]) for run in runs)
    print(f"{subject.name}, judged on {len(feeds)} inputs: {found}", file=sys.stderr)
    return found


def table(results: dict[str, dict[str, Figures | None]], thread_counts: list[int]) -> str:
    rows, speeds = [], defaultdict[str, list[float | None]](list)
    for name, by_tool in results.items():
        rows.append(row := {"Model": name})
        for label, figures in by_tool.items():
            for threads in thread_counts:
                speeds[column := f"{label}, {threads}"].append(figures.speeds[threads] if figures else None)
                row[column] = cell(speeds[column][-1])
            row[f"{label}'s answers"] = figures.answers if figures else cell(None)
            if figures and label == FUSER:
                row |= {"Size": cell(figures.size), "Seconds": cell(figures.seconds, "{:.0f}")}
    means = {column: geometric_mean_cell(each) for column, each in speeds.items()}
    return markdown_table([*rows, {"Model": "**Geometric mean**"} | means])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision")
    parser.add_argument("precision", choices=["int8", "int4", "fp16"])
    add_selection_arguments(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="fuser tunes for the first")
    parser.add_argument("--target", choices=["onnx", "cpu"], default="onnx")
    parser.add_argument("--seconds", type=float, default=1.5, help="timing per candidate and thread count")
    parser.add_argument("--count", type=int, default=750, help="the most inputs to judge the answers on")
    parser.add_argument("--without", metavar="PASS", help="also run fuser without this pass")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    arguments = parser.parse_args()
    results = {}
    for subject in selected_subjects(parser, arguments):
        if isinstance(subject.model, ZooModel) and subject.model.agreement:
            with tempfile.TemporaryDirectory() as scratch:
                results[subject.name] = measure(subject, Path(scratch), arguments)
    print(f"{arguments.precision} over the fp32 original on {describe_machine()}, by tool and threads.\n")
    print(table(results, arguments.threads))
    return int(any(by_tool[FUSER] is None for by_tool in results.values()))


if __name__ == "__main__":
    sys.exit(main())
