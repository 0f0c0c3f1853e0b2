"""python -m benchmarks.precision: speed, size and answers in each precision, beside other tools."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from models.trained import ZooModel

from .candidates import FUSER, ORIGINAL, Candidate, add_candidate_arguments, make_results
from .held_out import HeldOut
from .results import Result, results_folder, stored_bytes
from .runtimes import load_onnxruntime
from .selection import Subject, add_selection_arguments, by_original, selected_subjects
from .table import cell, geometric_mean_cell, markdown_table, threads_header
from .timing import RUNS, describe_machine, median_speedup, time_runs
from .tools import attempt


class Figures(NamedTuple):
    speeds: dict[int, float]
    """By the number of threads."""
    answers: str
    size: float
    seconds: float


class Row(NamedTuple):
    precision: str
    model: str
    tool: str
    figures: Figures | None


def parse_arguments() -> tuple[list[Subject], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision")
    add_candidate_arguments(parser)
    add_selection_arguments(parser)
    parser.add_argument("--seconds", type=float, default=1.5, help="timing per candidate and thread count")
    parser.add_argument("--count", type=int, default=750, help="the most inputs to judge the answers on")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument(
        "--builder", type=Path, metavar="PYTHON", help="of an environment with the extra genai"
    )
    arguments = parser.parse_args()
    subjects = selected_subjects(parser, arguments)
    return [each for each in subjects if isinstance(each.model, ZooModel) and each.model.agreement], arguments


def time_results(
    original: Path,
    paths: dict[Candidate, Path],
    held_out: HeldOut,
    threads: int,
    arguments: argparse.Namespace,
) -> dict[Candidate, float]:
    runners = {ORIGINAL: load_onnxruntime(original, threads)}
    runners |= {each.label: each.load(path, threads) for each, path in paths.items()}
    runs = time_runs(lambda _: runners, [*map(held_out.feed, range(RUNS))], arguments.seconds)
    return {each: median_speedup(runs, ORIGINAL, each.label) for each in paths}


def measure(
    case: Subject,
    results: dict[str, dict[Candidate, Result | None]],
    folder: Path,
    arguments: argparse.Namespace,
) -> Iterator[Row]:
    assert isinstance(case.model, ZooModel)
    original, judging_threads = case.model.path(), arguments.threads[-1]
    held_out = HeldOut(
        case.model,
        load_onnxruntime(original, judging_threads),
        folder / f"inputs-{case.name}",
        arguments.count,
    )
    print(f"{case.name} is judged on {held_out.count} inputs", file=sys.stderr)

    def judged(candidate: Candidate, result: Result, precision: str) -> Figures:
        answers = held_out.judge(candidate.load(result.path, judging_threads), int4=precision == "int4")
        return Figures({}, answers, stored_bytes(result.path) / stored_bytes(original), result.seconds)

    for precision, made in results.items():
        found = {
            each: result
            and attempt(f"{case.name} in {precision}: {each.label}", judged, each, result, precision)
            for each, result in made.items()
        }
        working = {each: figures for each, figures in found.items() if figures}
        paths = {each: result.path for each, result in made.items() if result and each in working}
        for threads in arguments.threads:
            for each, speed in time_results(original, paths, held_out, threads, arguments).items():
                working[each].speeds[threads] = speed
        rows = [Row(precision, case.name, each.label, figures) for each, figures in found.items()]
        print(f"{precision}\n{markdown_table(list(map(cells, rows)))}", file=sys.stderr)
        yield from rows


def cells(row: Row) -> dict[str, str]:
    names, figures = {"Model": row.model, "Tool": row.tool}, row.figures
    if figures is None:
        return names | {"Answers": cell(None)}
    speeds = {threads_header(threads): cell(speed) for threads, speed in figures.speeds.items()}
    rest = {"Answers": figures.answers, "Size": cell(figures.size), "Seconds": f"{figures.seconds:.0f}"}
    return names | speeds | rest


def table(rows: Sequence[Row], thread_counts: Sequence[int]) -> str:
    """With a mean for each tool that ran on every model."""
    lines, models = list(map(cells, rows)), {row.model for row in rows}
    for tool in dict.fromkeys(row.tool for row in rows):
        found = [row.figures for row in rows if row.tool == tool]
        if len(found) == len(models) > 1:
            means = {
                threads_header(threads): geometric_mean_cell(
                    [each.speeds[threads] if each else None for each in found]
                )
                for threads in thread_counts
            }
            lines.append({"Model": "**Geometric mean**", "Tool": tool} | means)
    return markdown_table(lines)


def main() -> int:
    subjects, arguments = parse_arguments()
    rows: list[Row] = []
    for owner, cases in by_original(subjects):
        with results_folder(arguments.keep, owner.name) as folder:
            results = {each: make_results(owner, each, folder, arguments) for each in arguments.precisions}
            rows += [row for case in cases for row in measure(case, results, folder, arguments)]
    print(f"Speed and size over the fp32 original on {describe_machine()}.")
    for precision in arguments.precisions:
        own = [row for row in rows if row.precision == precision]
        print(f"\n{precision}\n\n{table(own, arguments.threads)}")
    return int(any(row.figures is None and row.tool.startswith(FUSER) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
