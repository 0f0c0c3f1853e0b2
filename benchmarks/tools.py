"""fuser and its peers, each as a function from one model file to another."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import onnx

type Tool = Callable[[Path, Path], None]


def run_fuser(source: Path, destination: Path, **options: Any) -> None:
    import fuser

    fuser.optimize(source, **options).save(destination)


def run_onnxslim(source: Path, destination: Path) -> None:
    import onnxslim

    onnxslim.slim(str(source), str(destination))


def run_onnxsim(source: Path, destination: Path) -> None:
    import onnxsim

    simplified, _ = onnxsim.simplify(str(source))
    onnx.save(simplified, destination)


PEERS: dict[str, Tool] = {"onnxslim": run_onnxslim, "onnxsim": run_onnxsim}


def attempt[Result](label: str, action: Callable[..., Result], *arguments: object) -> Result | None:
    """The action's result; or None, with the cause on stderr, so that one failure doesn't end the run."""
    try:
        return action(*arguments)
    except Exception as error:
        print(f"{label} failed: {type(error).__name__}: {str(error).strip()[:500]}", file=sys.stderr)
        return None


def time_tool(tool: Tool, source: Path, destination: Path) -> float:
    """Seconds to import the tool, run it and save. A process of its own contains crashes and threads."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_time_in_worker, tool, source, destination).result()


def _time_in_worker(tool: Tool, source: Path, destination: Path) -> float:
    # Some tools print summaries of their own, which would land among the tables.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    start = time.perf_counter()
    tool(source, destination)
    return time.perf_counter() - start
