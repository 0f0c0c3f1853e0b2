"""python -m benchmarks.speed: fp32 speed over the original, for fuser, its peers and OpenVINO."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from models.feeds import Feed

from .error import largest_error
from .results import Result, add_keep_argument, result_of, results_folder
from .runtimes import Runner, load_onnxruntime, load_openvino
from .selection import HELD_OUT_SEED, Subject, add_selection_arguments, selected_subjects
from .table import cell, geometric_mean_cell, markdown_table
from .timing import RUNS, describe_machine, is_noisy, median_speedup, time_runs
from .tools import PEERS, Tool, attempt, run_fuser

TOOL_SAMPLES, HELD_OUT_SAMPLES = 8, 4
ORIGINAL, FUSER, OPENVINO = "original", "fuser", "OpenVINO"


class Setting(NamedTuple):
    threads: int
    scale: float

    def __str__(self) -> str:
        return f"Threads: {self.threads}. Input scale: {self.scale:g}."


@dataclass(frozen=True)
class Measurement:
    model: str
    original_seconds: float
    speedups: dict[str, float | None]
    fuser_error: float | None
    tool_seconds: dict[str, float | None]


def parse_arguments() -> tuple[list[Subject], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    add_selection_arguments(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[2], help="fuser tunes for the first")
    parser.add_argument("--tune-each", action="store_true", help="run fuser again for each --threads")
    parser.add_argument("--scale", type=float, nargs="+", default=[1.0], help="timed size over the tuned one")
    parser.add_argument("--seconds", type=float, default=1.5, help="timing per candidate and setting")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help=f"without {', '.join(PEERS)}")
    parser.add_argument("--no-openvino", dest="openvino", action="store_false")
    parser.add_argument("--no-tune", dest="tune", action="store_false")
    parser.add_argument("--target", choices=["onnx", "cpu"], default="onnx")
    add_keep_argument(parser)
    arguments = parser.parse_args()
    return selected_subjects(parser, arguments), arguments


def fuser_for(
    subject: Subject, threads: int, folder: Path, arguments: argparse.Namespace
) -> tuple[Tool, str]:
    """The tool, and the settings that name its result."""
    target, tune = arguments.target, arguments.tune
    samples = subject.saved_tool_samples(TOOL_SAMPLES, folder)
    tool = partial(run_fuser, samples=samples, threads=threads, target=target, tune=tune)
    return tool, f"{FUSER}, {target}, " + (f"tuned at {threads}" if tune else "untuned")


def scales_of(subject: Subject, scales: list[float]) -> list[float]:
    """Without those that leave its inputs at the tuned size, as a static shape does."""

    def shapes(scale: float) -> list[tuple[int, ...]]:
        return [array.shape for array in subject.model.feeds(1, HELD_OUT_SEED, scale)[0].values()]

    return [scale for scale in scales if scale == 1 or shapes(scale) != shapes(1)]


def load_and_try(name: str, path: Path, threads: int, feed: Feed) -> Runner:
    runner = load_openvino(path, threads) if name == OPENVINO else load_onnxruntime(path, threads)
    runner(feed)
    return runner


def error_against(original: Path, result: Path, threads: int, feeds: list[Feed]) -> float:
    reference = load_onnxruntime(original, threads, optimized=False)
    runner = load_onnxruntime(result, threads)
    return largest_error([reference(feed) for feed in feeds], [runner(feed) for feed in feeds])


def measure(
    subject: Subject,
    original: Path,
    results: dict[str, Result | None],
    setting: Setting,
    arguments: argparse.Namespace,
) -> Measurement:
    threads, scale = setting
    files = {name: result.path for name, result in results.items() if result}
    files |= {OPENVINO: original} if arguments.openvino else {}
    feeds = subject.model.feeds(HELD_OUT_SAMPLES, HELD_OUT_SEED, scale)

    def load(feed: Feed) -> dict[str, Runner]:
        runners = {ORIGINAL: load_onnxruntime(original, threads)}
        for name, path in files.items():
            if runner := attempt(f"{subject.name}: {name}", load_and_try, name, path, threads, feed):
                runners[name] = runner
        return runners

    runs = time_runs(load, feeds[:RUNS], arguments.seconds)
    if any(is_noisy(rounds) for run in runs for rounds in run.values()):
        print(f"{subject.name}: unsteady timings; is the machine busy?", file=sys.stderr)
    speedups = {
        name: median_speedup(runs, ORIGINAL, name) if name in runs[-1] else None
        for name in [*results, *files]
    }
    error = None
    if FUSER in runs[-1]:
        error = attempt(f"{subject.name}: {FUSER}", error_against, original, files[FUSER], threads, feeds)
    seconds = median(median(run[ORIGINAL]) for run in runs)
    tool_seconds = {name: result.seconds if result else None for name, result in results.items()}
    return Measurement(subject.name, seconds, speedups, error, tool_seconds)


def measure_settings(
    subject: Subject, folder: Path, arguments: argparse.Namespace
) -> Iterator[tuple[Setting, Measurement]]:
    """Run each tool once, or fuser for each number of threads, and time what they wrote at every setting."""
    original, scales = subject.original(folder), scales_of(subject, arguments.scale)

    def made(tool: Tool, settings: str) -> Result | None:
        return attempt(f"{subject.name}: {settings}", result_of, tool, original, folder / "fp32", settings)

    peers = {name: made(tool, name) for name, tool in PEERS.items() if arguments.peers}
    for threads in arguments.threads:
        if arguments.tune_each or threads == arguments.threads[0]:
            results = {FUSER: made(*fuser_for(subject, threads, folder, arguments)), **peers}
        for setting in (Setting(threads, scale) for scale in scales):
            yield setting, measure(subject, original, results, setting, arguments)


def speed_table(measurements: list[Measurement]) -> str:
    rows = [
        {"Model": measured.model, "Original ms": cell(measured.original_seconds * 1000)}
        | {name: cell(speedup) for name, speedup in measured.speedups.items()}
        | {"fuser error": cell(measured.fuser_error, "{:.0e}")}
        | {f"{name} s": cell(seconds, "{:.1f}") for name, seconds in measured.tool_seconds.items()}
        for measured in measurements
    ]
    means = {
        name: geometric_mean_cell([measured.speedups[name] for measured in measurements])
        for name in measurements[0].speedups
    }
    return markdown_table([*rows, {"Model": "**Geometric mean**"} | means])


def worst_case(tables: dict[Setting, list[Measurement]]) -> str:
    cases = [
        (speedup, measured.model, setting)
        for setting, measurements in tables.items()
        for measured in measurements
        if (speedup := measured.speedups[FUSER]) is not None
    ]
    if not cases:
        return "No result of fuser was timed."
    speedup, model, setting = min(cases)
    return f"fuser's least: {speedup:.2f}, on {model}. {setting}"


def main() -> int:
    subjects, arguments = parse_arguments()
    tables: dict[Setting, list[Measurement]] = {}
    for number, subject in enumerate(subjects, 1):
        print(f"[{number}/{len(subjects)}] {subject.name}", file=sys.stderr)
        with results_folder(arguments.keep, subject.name) as folder:
            for setting, measurement in measure_settings(subject, folder, arguments):
                tables.setdefault(setting, []).append(measurement)
                speeds = (f"{name} {cell(speedup)}" for name, speedup in measurement.speedups.items())
                print(setting, ", ".join(speeds), file=sys.stderr)
    print(f"Speed over the original on {describe_machine()}.")
    for setting, measurements in tables.items():
        print(f"\n{setting}\n\n{speed_table(measurements)}")
    print(f"\n{worst_case(tables)}")
    return int(any(measured.fuser_error is None for table in tables.values() for measured in table))


if __name__ == "__main__":
    sys.exit(main())
