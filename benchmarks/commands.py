"""python -m benchmarks.commands: how long each command takes, start-up included."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from models.zoo import ZOO

from .table import cell, markdown_table
from .timing import describe_machine

COMMANDS = [
    "--help",
    "passes",
    "inspect IN",
    "profile IN",
    "optimize IN OUT --no-tune --no-verify",
    "optimize IN OUT --no-tune",
    "optimize IN OUT",
    "compare IN OUT --no-time",
    "compare IN OUT",
]
MOST_RUNS, REPEAT_SECONDS = 5, 3


def seconds_of(command: str, files: dict[str, Path]) -> float:
    """The median of as many runs as are quick."""
    arguments = [sys.executable, "-m", "fuser", *(str(files.get(word, word)) for word in command.split())]
    durations: list[float] = []
    while len(durations) < MOST_RUNS and sum(durations) < REPEAT_SECONDS:
        start = time.perf_counter()
        subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
        durations.append(time.perf_counter() - start)
    return median(durations)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands")
    parser.add_argument("--models", nargs="+", choices=ZOO, default=["ocr-cls", "minilm"], metavar="NAME")
    rows = [{"Command": f"`fuser {command}`"} for command in COMMANDS]
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as scratch:
            files = {"IN": ZOO[name].path(), "OUT": Path(scratch, "out.onnx")}
            heading = f"{name} ({files['IN'].stat().st_size / 1e6:.1f} MB)"
            for row, command in zip(rows, COMMANDS, strict=True):
                row[heading] = cell(seconds_of(command, files))
    print(f"Seconds on {describe_machine()}.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
