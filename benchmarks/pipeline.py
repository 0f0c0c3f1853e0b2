"""python -m benchmarks.pipeline: RapidOCR's own pipeline, with its three models and with fuser's results."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from rapidocr import RapidOCR

import fuser
from models.feeds import Array, Feed
from models.realistic.documents import render_page, scanned
from models.zoo import ZOO

from .selection import HELD_OUT_SEED, TOOL_SEED
from .table import cell, markdown_table
from .timing import describe_machine, paired_speedup, time_turn

STAGES = {"det": "ocr4-det", "cls": "ocr-cls", "rec": "ocr4-rec"}
PAGE_SIDE = 736
ORIGINAL = "original"
# The package lets its sessions spin after a run, which must not slow down the next pipeline.
SPINNING_SECONDS = 0.2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipeline")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "int8"], default=["fp32", "int8"])
    parser.add_argument("--samples", type=int, default=16, help="recorded inputs that fuser gets per model")
    parser.add_argument("--pages", type=int, default=20, help="other pages, to time and compare on")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--no-tune", dest="tune", action="store_false")
    return parser.parse_args()


def pages(count: int, seed: int) -> list[Array]:
    generators = (np.random.default_rng([seed, index]) for index in range(count))
    return [(scanned(rng, render_page(rng, PAGE_SIDE)) * 255).round().astype(np.uint8) for rng in generators]


def pipeline(models: dict[str, Path], threads: int) -> RapidOCR:
    paths = {f"{stage.title()}.model_path": str(path) for stage, path in models.items()}
    engine = RapidOCR(params=paths | {"EngineConfig.onnxruntime.intra_op_num_threads": threads})
    read(engine, *pages(1, TOOL_SEED))  # it loads each model on first use
    return engine


def read(engine: RapidOCR, page: Array) -> list[str]:
    return list(getattr(engine(page), "txts", None) or [])  # a page without text ends at the detector


def recorded_samples(engine: RapidOCR, count: int) -> dict[str, list[Feed]]:
    """What the pipeline feeds each model, spread evenly over the pages."""
    wrappers = {stage: getattr(engine, f"text_{stage}").session for stage in STAGES}
    with ExitStack() as stack:
        feeds = {stage: stack.enter_context(fuser.record_samples(w.session)) for stage, w in wrappers.items()}
        for page in pages(count, TOOL_SEED):
            read(engine, page)
    return {
        stage: [found[index * len(found) // count] for index in range(count)]
        for stage, found in feeds.items()
    }


def optimized_models(
    samples: dict[str, list[Feed]], precision: str, folder: Path, arguments: argparse.Namespace
) -> dict[str, Path]:
    paths = {stage: folder / f"{stage}-{precision}.onnx" for stage in STAGES}
    for stage, name in STAGES.items():
        start = time.perf_counter()
        result = fuser.optimize(
            ZOO[name].path(),
            precision=precision,
            samples=samples[stage],
            threads=arguments.threads,
            tune=arguments.tune,
            strict=True,
        )
        result.save(paths[stage])
        print(
            f"{name} in {precision}: {time.perf_counter() - start:.0f} s",
            *result.report.notes,
            file=sys.stderr,
        )
    return paths


def agreement(wanted: list[list[str]], found: list[list[str]]) -> dict[str, str]:
    pairs = list(zip(wanted, found, strict=True))
    same_lines = sum(block.size for a, b in pairs for block in _matcher(a, b).get_matching_blocks())
    similarity = np.mean([_matcher(list("\n".join(a)), list("\n".join(b))).ratio() for a, b in pairs])
    return {
        "Same pages": f"{sum(a == b for a, b in pairs)} of {len(pairs)}",
        "Same lines": f"{same_lines} of {sum(map(len, wanted))}",
        "Same characters": f"{similarity:.2%}",
    }


def _matcher(a: list[str], b: list[str]) -> SequenceMatcher[str]:
    return SequenceMatcher(a=a, b=b, autojunk=False)


def main() -> None:
    arguments = parse_arguments()
    engines = {
        ORIGINAL: pipeline({stage: ZOO[name].path() for stage, name in STAGES.items()}, arguments.threads)
    }
    samples = recorded_samples(engines[ORIGINAL], arguments.samples)
    with tempfile.TemporaryDirectory() as scratch:
        for precision in arguments.precision:
            models = optimized_models(samples, precision, Path(scratch), arguments)
            engines[precision] = pipeline(models, arguments.threads)
    held_out = pages(arguments.pages, HELD_OUT_SEED)
    texts = {name: [read(engine, page) for page in held_out] for name, engine in engines.items()}
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    for page in held_out:
        for name, engine in engines.items():
            time.sleep(SPINNING_SECONDS)
            seconds[name].append(time_turn(partial(read, engine, page)))
    rows = [
        {
            "Models": name,
            "ms per page": cell(median(seconds[name]) * 1000, "{:.0f}"),
            "Speed": cell(paired_speedup(seconds[ORIGINAL], seconds[name])),
        }
        | agreement(texts[ORIGINAL], texts[name])
        for name in engines
    ]
    # The pipeline is touchy by itself, which this row shows.
    shifted = [read(engines[ORIGINAL], np.roll(page, 1, axis=1)) for page in held_out]
    rows.append({"Models": "original, pages moved by one pixel"} | agreement(texts[ORIGINAL], shifted))
    print(f"Whole pages on {describe_machine()}, {arguments.threads} threads.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
