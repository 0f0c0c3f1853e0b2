"""python -m benchmarks.web: results of `--target web` over their originals, both on onnxruntime-web."""

import argparse
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import fuser
from fuser.runtime import Runtime, cpu_name
from fuser.targets import TARGETS
from models.trained import ZooModel

from .selection import HELD_OUT_SEED, Subject, add_selection_arguments, selected_subjects
from .table import cell, markdown_table
from .timing import paired_speedup, time_rounds

TOOL_SAMPLES, HELD_OUT_SAMPLES = 32, 24
SECONDS = 1.5


def measure(subject: Subject, precision: str, runtime: Runtime, scratch: Path) -> dict[str, str]:
    original, result = subject.original(scratch), scratch / "result.onnx"
    samples, feeds = subject.tool_samples(TOOL_SAMPLES), subject.model.feeds(HELD_OUT_SAMPLES, HELD_OUT_SEED)
    fuser.optimize(
        original, target="web", precision=precision, samples=samples, threads=runtime.threads
    ).save(result)
    before, after = runtime.load(original), runtime.load(result)
    rounds = time_rounds(
        {"before": partial(before.run, feeds[0]), "after": partial(after.run, feeds[0])}, SECONDS
    )
    row = {precision: cell(paired_speedup(rounds["before"], rounds["after"]))}
    if precision != "fp32" and isinstance(subject.model, ZooModel) and subject.model.agreement:
        answers = ([[*session.run(fed).values()] for fed in feeds] for session in (before, after))
        row[f"Agreement in {precision}"] = cell(subject.model.agreement(*answers), "{:.4f}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.web")
    add_selection_arguments(parser)
    parser.add_argument("--precision", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    runtime = Runtime.for_target(TARGETS["web"], arguments.threads)
    if runtime.substitution:
        sys.exit(f"Nothing to time. {runtime.substitution}")
    rows = []
    for subject in selected_subjects(parser, arguments):
        rows.append({"Model": subject.name})
        for precision in arguments.precision:
            with TemporaryDirectory() as scratch:
                rows[-1] |= measure(subject, precision, runtime, Path(scratch))
    print(f"{cpu_name()}, {runtime.provider} {runtime.version}.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
