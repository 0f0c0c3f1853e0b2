"""A folder of the tools' results, from which an interrupted or repeated benchmark takes what it has made."""

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from .tools import Tool, time_tool


class Result(NamedTuple):
    path: Path
    seconds: float
    """How long the tool took."""


def add_keep_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="store each tool's result here, and reuse those that are there, whichever version made them",
    )


@contextmanager
def results_folder(keep: Path | None, name: str) -> Iterator[Path]:
    """The folder for one original: under `keep`, or else a temporary one."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)) / name
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def result_of(tool: Tool, original: Path, parent: Path, settings: str, file: str = "model.onnx") -> Result:
    """Runs the tool in a folder that is named after its `settings`, unless it has finished there before."""
    folder = parent / re.sub(r"\W+", "-", settings)
    record = folder / "finished.json"
    if record.exists():
        found = json.loads(record.read_text())
        print(f"Reusing {folder} of {found['at']}", file=sys.stderr)
        return Result(folder / file, found["seconds"])
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    seconds = time_tool(tool, original, folder / file)
    record.write_text(json.dumps({"seconds": seconds, "at": f"{datetime.now():%Y-%m-%d %H:%M}"}))
    return Result(folder / file, seconds)


def stored_bytes(model: Path) -> int:
    """Of the model and its files of weights, which every tool names after it."""
    return sum(each.stat().st_size for each in model.parent.glob(f"{model.stem}.*"))
