"""The tools that are compared on a trained model in a precision, and their results."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .converters import (
    run_dynamic_quantizer,
    run_four_bit_quantizer,
    run_half_converter,
    run_nncf,
    run_quantizer,
)
from .results import Result, add_keep_argument, result_of
from .runtimes import Runner, load_built, load_onnxruntime, load_openvino
from .selection import Subject
from .tools import Tool, attempt, run_fuser
from .transformer_tools import (
    Architecture,
    architecture_of,
    run_builder,
    run_optimizer_and_quantizer,
    run_transformer_optimizer,
)

PRECISIONS = ("fp32", "fp16", "int8", "int4")
ORIGINAL, FUSER = "original", "fuser"


class Candidate(NamedTuple):
    label: str
    tool: Tool
    settings: str = ""
    """What else shapes its result, besides what the label says."""
    file: str = "model.onnx"
    load: Callable[[Path, int], Runner] = load_onnxruntime


def precisions(text: str) -> list[str]:
    if not set(names := text.split(",")) <= set(PRECISIONS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(PRECISIONS)}")
    return names


def add_candidate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("precisions", type=precisions, help=f"some of {','.join(PRECISIONS)}, with commas")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="fuser tunes for the first")
    parser.add_argument("--target", choices=["onnx", "cpu"], nargs="+", default=["onnx"])
    parser.add_argument("--samples", type=int, default=32, help="the inputs that a tool gets")
    parser.add_argument("--without", metavar="PASS", help="also run fuser without this pass")
    parser.add_argument("--no-tune", dest="tune", action="store_false")
    add_keep_argument(parser)


def own_candidates(samples: Path, precision: str, arguments: argparse.Namespace) -> Iterator[Candidate]:
    threads, tune = arguments.threads[0], arguments.tune
    settings = f"{arguments.samples} samples, " + (f"tuned at {threads}" if tune else "untuned")
    for target in arguments.target:
        label = FUSER if target == "onnx" else f"{FUSER}, {target}"
        tool = partial(
            run_fuser, samples=samples, precision=precision, target=target, threads=threads, tune=tune
        )
        yield Candidate(label, tool, settings)
        if arguments.without:
            yield Candidate(
                f"{label}, without {arguments.without}", partial(tool, skip=arguments.without), settings
            )


def peers(
    samples: Path, precision: str, architecture: Architecture | None, builder: Path | None
) -> Iterator[Candidate]:
    match precision, architecture:
        case "fp32", Architecture():
            yield Candidate("optimizer", partial(run_transformer_optimizer, architecture=architecture))
        case "fp16", _:
            yield Candidate("converter", run_half_converter)
        case "int8", Architecture():
            yield Candidate("quantizer", run_dynamic_quantizer)
            yield Candidate(
                "optimizer, quantizer", partial(run_optimizer_and_quantizer, architecture=architecture)
            )
        case "int8", None:
            yield Candidate("quantizer", partial(run_quantizer, samples=samples), samples.name)
            yield Candidate(
                "NNCF", partial(run_nncf, samples=samples), samples.name, "model.xml", load_openvino
            )
        case "int4", _:
            yield Candidate("quantizer", run_four_bit_quantizer)
    if builder and architecture and architecture.checkpoint and precision != "fp16":
        tool = partial(run_builder, checkpoint=architecture.checkpoint, precision=precision, python=builder)
        yield Candidate("genai's builder", tool, load=load_built)


def make_results(
    owner: Subject, precision: str, folder: Path, arguments: argparse.Namespace
) -> dict[Candidate, Result | None]:
    samples = owner.saved_tool_samples(arguments.samples, folder)
    candidates = list(own_candidates(samples, precision, arguments))
    if arguments.peers:
        candidates += peers(samples, precision, architecture_of(owner.name), arguments.builder)
    return {
        each: attempt(
            f"{owner.name} in {precision}: {each.label}",
            result_of,
            each.tool,
            owner.original(folder),
            folder / precision,
            f"{each.label} {each.settings}".strip(),
            each.file,
        )
        for each in candidates
    }
