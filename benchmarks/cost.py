"""How long fuser takes to run, unverified and untuned, beside its peers and as models grow."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import onnx

from benchmarks.long_chain import long_chain
from benchmarks.selection import add_selection_arguments, selected_subjects
from benchmarks.table import cell, markdown_table
from benchmarks.timing import cpu_name
from benchmarks.tools import PEERS, Tool, attempt, run_fuser, time_tool

_SIZES = (5_000, 50_000)
_run_unchecked = partial(run_fuser, verify=False, tune=False)
_COMMANDS = {"fuser": ["fuser", "optimize", "--no-verify", "--no-tune"], **{name: [name] for name in PEERS}}
_FUNCTIONS: dict[str, Tool] = {"fuser": _run_unchecked, **PEERS}


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def run_command(words: list[str], source: Path, destination: Path) -> None:
    subprocess.run([sys.executable, "-m", *words, source, destination], check=True, capture_output=True)


def median_times(timers: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float | None]:
    """The timers take turns, so that a busy spell on the machine does not fall on one of them."""
    rounds = [{name: attempt(name, timer) for name, timer in timers.items()} for _ in range(repeats)]
    times = {name: [taken for each in rounds if (taken := each[name])] for name in timers}
    return {name: median(taken) if taken else None for name, taken in times.items()}


def beside_peers(source: Path, destination: Path, repeats: int) -> dict[str, str]:
    timers = {
        f"{name} command": partial(seconds, run_command, words, source, destination)
        for name, words in _COMMANDS.items()
    } | {f"{name} API": partial(time_tool, tool, source, destination) for name, tool in _FUNCTIONS.items()}
    return {name: cell(taken) for name, taken in median_times(timers, repeats).items()}


def growth(scratch: Path, repeats: int) -> list[dict[str, str]]:
    """The API is timed in this process after a first run, so no cost of imports flatters its ratio."""
    result, paths = scratch / "result.onnx", {nodes: scratch / f"{nodes}.onnx" for nodes in (100, *_SIZES)}
    for nodes, path in paths.items():
        onnx.save(long_chain(nodes), path)
    _run_unchecked(paths[100], result)
    rows = []
    for way, run in {"command": partial(run_command, _COMMANDS["fuser"]), "API": _run_unchecked}.items():
        timers = {f"{nodes:,} nodes": partial(seconds, run, paths[nodes], result) for nodes in _SIZES}
        times = median_times(timers, repeats)
        small, large = times.values()
        cells = {header: cell(taken) for header, taken in times.items()}
        rows.append({"fuser": way, **cells, "ratio": cell(small and large and large / small)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_arguments(parser)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=("peers", "growth"))
    arguments = parser.parse_args()
    print(f"Seconds on {cpu_name()}, the median of {arguments.repeats}.\n")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.only != "growth":
            rows = [
                {"model": subject.name}
                | beside_peers(subject.original(scratch), scratch / "result.onnx", arguments.repeats)
                for subject in selected_subjects(parser, arguments)
            ]
            print("Each in a fresh process, with its imports:", markdown_table(rows), "", sep="\n\n")
        if arguments.only != "peers":
            print(markdown_table(growth(scratch, arguments.repeats)))


if __name__ == "__main__":
    main()
