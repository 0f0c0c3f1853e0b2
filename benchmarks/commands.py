"""python -m benchmarks.commands: how long each command and each kind of samples takes, on both interfaces."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fuser
from models.catalogue import MODELS
from models.common import DISTILBERT
from models.feeds import save_feeds
from models.realistic.fortunes import fortunes
from models.zoo import MINILM_TOKENIZER

from .cost import median_times, seconds
from .table import cell, markdown_table
from .timing import RUNS, describe_machine

FILES = 128
READER = "import numpy\n\n\ndef read(path):\n    return dict(numpy.load(path))\n"


class Call(NamedTuple):
    label: str
    model: str
    words: list[str | Path]
    function: Callable[[], object]
    """The same work through the API."""


def commands(name: str, scratch: Path) -> Iterator[Call]:
    model, out = MODELS[name].path(), scratch / f"{name}.onnx"

    def optimize(**options: Any) -> None:
        fuser.optimize(model, **options).save(out)

    table: dict[str, tuple[list[Path], Callable[[], object]]] = {
        "inspect": ([model], partial(fuser.inspect, model)),
        "profile": ([model], partial(fuser.profile, model)),
        "optimize --no-tune": ([model, out], partial(optimize, tune=False)),
        "optimize": ([model, out], optimize),
        "compare --no-time": ([model, out], partial(fuser.compare, model, out, timed=False)),
        "compare": ([model, out], partial(fuser.compare, model, out)),
    }
    for command, (files, function) in table.items():
        yield Call(f"`{command}`", name, [*command.split(), *files], function)


def samples(scratch: Path) -> Iterator[Call]:
    """`optimize --no-tune` with each kind of samples."""

    def call(kind: str, name: str, **options: Any) -> Call:
        model, out = MODELS[name].path(), scratch / "out.onnx"
        flags = [word for option, value in options.items() for word in (f"--{option}", value)]
        return Call(
            kind,
            name,
            ["optimize", model, out, "--no-tune", *flags],
            lambda: fuser.optimize(model, tune=False, **options).save(out),
        )

    (lines := scratch / "lines.txt").write_text("\n".join(fortunes()), "utf-8")
    (reader := scratch / "reader.py").write_text(READER, "utf-8")
    for name in ("mobilenetv2", "resnet50"):
        save_feeds(MODELS[name].feeds(FILES), arrays := scratch / name)
        yield call("Pictures", name, samples=os.environ["FUSER_PHOTOS"], mean="0.45", std="0.225")
        yield call("Arrays", name, samples=arrays)
        yield call("`--preprocess`", name, samples=arrays, preprocess=f"{reader}:read")
    for name, tokenizer in {"minilm": MINILM_TOKENIZER, "distilbert": DISTILBERT / "tokenizer.json"}.items():
        yield call("Text", name, samples=lines, tokenizer=tokenizer.path())


def measure(call: Call) -> dict[str, str]:
    """A command's time includes its start, and a function's does not include the imports."""
    command = partial(
        subprocess.run, [sys.executable, "-m", "fuser", *call.words], check=True, capture_output=True
    )
    timers = {"Command": partial(seconds, command), "API": partial(seconds, call.function)}
    times = {way: cell(taken, "{:.1f}") for way, taken in median_times(timers, RUNS).items()}
    return {"What": call.label, "Model": call.model} | times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=["ocr-cls", "minilm"], metavar="NAME")
    parser.add_argument("--no-samples", dest="samples", action="store_false")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        calls = [call for name in arguments.models for call in commands(name, Path(scratch))]
        calls += samples(Path(scratch)) if arguments.samples else ()
        print(f"Seconds on {describe_machine()}.\n\n{markdown_table([*map(measure, calls)])}")


if __name__ == "__main__":
    main()
