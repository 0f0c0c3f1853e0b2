"""python -m benchmarks.web: results of `--target web` over their originals, both on onnxruntime-web."""

import argparse
import sys
from functools import partial
from pathlib import Path

from fuser.runtime import Runtime, cpu_name
from fuser.targets import TARGETS
from models.trained import ZooModel

from .results import Result, add_keep_argument, result_of, results_folder
from .selection import HELD_OUT_SEED, Subject, add_selection_arguments, selected_subjects
from .table import cell, markdown_table
from .timing import RUNS, median_speedup, time_runs
from .tools import run_fuser

TOOL_SAMPLES, HELD_OUT_SAMPLES = 32, 24
SECONDS = 1.5


def web_result(subject: Subject, precision: str, threads: int, folder: Path) -> Result:
    samples = subject.saved_tool_samples(TOOL_SAMPLES, folder)
    tool = partial(run_fuser, target="web", precision=precision, samples=samples, threads=threads)
    return result_of(tool, subject.original(folder), folder / precision, f"fuser, web, tuned at {threads}")


def measure(subject: Subject, precision: str, runtime: Runtime, folder: Path) -> dict[str, str]:
    assert runtime.threads is not None
    original, result = subject.original(folder), web_result(subject, precision, runtime.threads, folder).path
    feeds = subject.model.feeds(HELD_OUT_SAMPLES, HELD_OUT_SEED)
    files = {"before": original, "after": result}
    runs = time_runs(
        lambda _: {name: runtime.load(path).run for name, path in files.items()}, feeds[:RUNS], SECONDS
    )
    row = {precision: cell(median_speedup(runs, "before", "after"))}
    if precision != "fp32" and isinstance(subject.model, ZooModel) and subject.model.agreement:
        answers = (
            [[*session.run(fed).values()] for fed in feeds] for session in map(runtime.load, files.values())
        )
        row[f"Agreement in {precision}"] = cell(subject.model.agreement(*answers), "{:.4f}")
        row[f"Size in {precision}"] = cell(result.stat().st_size / original.stat().st_size)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.web")
    add_selection_arguments(parser)
    parser.add_argument("--precision", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--threads", type=int, default=1)
    add_keep_argument(parser)
    arguments = parser.parse_args()
    runtime = Runtime.for_target(TARGETS["web"], arguments.threads)
    if runtime.substitution:
        sys.exit(f"Nothing to time. {runtime.substitution}")
    rows = []
    for subject in selected_subjects(parser, arguments):
        rows.append({"Model": subject.name})
        with results_folder(arguments.keep, subject.name) as folder:
            for precision in arguments.precision:
                rows[-1] |= measure(subject, precision, runtime, folder)
        print(rows[-1], file=sys.stderr)
    print(f"{cpu_name()}, {runtime.provider} {runtime.version}.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
