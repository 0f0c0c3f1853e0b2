"""python -m benchmarks.generation: optimum's ORTModel classes, on its exports and on fuser's results."""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import torch
import transformers

from models.catalogue import MODELS
from models.common import SMOLLM2, WHISPER
from models.exports import OptimumExport, mend_optimum
from models.feeds import Draw
from models.realistic.audio import RATE
from models.realistic.fortunes import fortunes
from models.realistic.recordings import speech

from .candidates import ORIGINAL, add_candidate_arguments, make_results
from .results import results_folder
from .runtimes import session_options
from .selection import HELD_OUT_SEED, Subject
from .table import cell, markdown_table, threads_header
from .timing import describe_machine, paired_speedup
from .tools import attempt

type Request = dict[str, Any]
"""The keywords of one call of `generate`."""

NEW_TOKENS, BATCH, SPEECH_SECONDS = 32, 4, 15


def questions(folder: Path, draw: Draw, batch: int) -> Request:
    """Chat prompts, padded on the left."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": f"Explain this: {text}"}] for text in draw.take(fortunes(), batch)]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    return {**inputs, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}


def recordings(folder: Path, draw: Draw, batch: int) -> Request:
    sounds = [speech(draw, SPEECH_SECONDS) for _ in range(batch)]
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        sounds, sampling_rate=RATE, return_tensors="pt"
    )
    return {**inputs, "language": "en", "task": "transcribe", "max_new_tokens": 128}


class Application(NamedTuple):
    export: OptimumExport
    model_class: str
    parts: tuple[str, ...]
    """The catalogue's names for the files that get replaced."""
    make_request: Callable[[Path, Draw, int], Request]
    batches: tuple[int, ...]


APPLICATIONS = {
    "smollm2": Application(SMOLLM2.export, "ORTModelForCausalLM", ("smollm2",), questions, (1, BATCH)),
    "whisper": Application(
        WHISPER.export, "ORTModelForSpeechSeq2Seq", ("whisper-encoder", "whisper-decoder"), recordings, (1,)
    ),
}


class Choices:
    """A logits processor that records a model's choice at each step. Given a `script`, it follows that."""

    def __init__(self, script: list[Any] | None) -> None:
        self.made: list[Any] = []
        self._script = script

    def __call__(self, _: Any, scores: Any) -> Any:
        self.made.append(scores.argmax(-1, keepdim=True))
        chosen = (self._script or self.made)[len(self.made) - 1]
        return torch.full_like(scores, -torch.inf).scatter(-1, chosen, 0)


class Generation(NamedTuple):
    choices: list[Any]
    """For each step, the token that the model preferred in each row."""
    seconds: float

    @property
    def rows(self) -> list[list[int]]:
        return list(torch.cat(self.choices, -1).tolist())


def generate(model: Any, request: Request, following: Generation | None = None) -> Generation:
    """Greedily; or along the tokens of another generation, so that both do the same work."""
    choices, start = Choices(following.choices if following else None), time.perf_counter()
    model.generate(**request, do_sample=False, logits_processor=transformers.LogitsProcessorList([choices]))
    return Generation(choices.made, time.perf_counter() - start)


def replaced_files(
    application: Application, arguments: argparse.Namespace, keep: Path
) -> Iterator[tuple[str, dict[str, Path] | None]]:
    """For each precision and target, the result by the name of the original's file; None if fuser failed."""
    for precision in arguments.precisions:
        made = {
            MODELS[name].path().name: {
                candidate.label: result
                for candidate, result in make_results(
                    Subject(name, MODELS[name]), precision, keep / name, arguments
                ).items()
            }
            for name in application.parts
        }
        for label in next(iter(made.values())):
            files = {file: result.path for file, results in made.items() if (result := results[label])}
            yield f"{label}, {precision}", files if len(files) == len(made) else None


def load(application: Application, files: Mapping[str, Path], threads: int, io_binding: bool) -> Any:
    """From a copy of the export's folder in which only these files differ."""
    from optimum import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        for file in application.export.path().iterdir():
            shutil.copy(files.get(file.name, file), Path(folder, file.name))
        return getattr(onnxruntime, application.model_class).from_pretrained(
            folder, session_options=session_options(threads), use_io_binding=io_binding
        )


def agreement(model: Any, requests: list[Request], expected: list[Generation]) -> dict[str, str]:
    """Of the texts that a model generates freely. Words are compared as tokens."""
    pairs = [
        pair
        for request, wanted in zip(requests, expected, strict=True)
        for pair in zip(wanted.rows, generate(model, request).rows, strict=True)
    ]
    similarity = mean(SequenceMatcher(a=a, b=b, autojunk=False).ratio() for a, b in pairs)
    return {
        "Same texts": f"{sum(a == b for a, b in pairs)} of {len(pairs)}",
        "Similarity": cell(similarity, "{:.3f}"),
    }


def same_next_tokens(expected: list[Generation], followed: list[Generation]) -> float:
    wanted, found = (
        torch.cat([step for each in side for step in each.choices]) for side in (expected, followed)
    )
    return float((wanted == found).float().mean())


def in_turns(
    models: Mapping[str, Any], requests: list[Request], expected: list[Generation]
) -> dict[str, list[Generation]]:
    """Each model's generations along the original's tokens. The order rotates from request to request."""
    labels, found = list(models), {label: list[Generation]() for label in models}
    for request, script in zip(requests, expected, strict=True):
        for label in labels:
            found[label].append(generate(models[label], request, script))
        labels.append(labels.pop(0))
    return found


def measure(
    application: Application, files: Mapping[str, Path], arguments: argparse.Namespace
) -> dict[int, dict[str, str]]:
    """The cells of one result, by the size of the batch."""
    folder, cells = application.export.path(), {batch: dict[str, str]() for batch in application.batches}
    answers = {}
    for threads in arguments.threads:
        original, result = (load(application, each, threads, arguments.io_binding) for each in ({}, files))
        for batch in application.batches:
            requests = [
                application.make_request(folder, Draw(HELD_OUT_SEED, index), batch)
                for index in range(-(-arguments.count // batch))
            ]
            expected = [generate(original, request) for request in requests]
            answers[batch] = agreement(result, requests, expected)
            found = in_turns({ORIGINAL: original, "result": result}, requests, expected)
            before, after = ([each.seconds for each in side] for side in found.values())
            cells[batch][threads_header(threads)] = (
                f"{paired_speedup(before, after):.2f} ({median(after):.2f} s)"
            )
            answers[batch]["Same next tokens"] = cell(same_next_tokens(expected, found["result"]), "{:.3f}")
    return {batch: cells[batch] | answers[batch] for batch in cells}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation")
    add_candidate_arguments(parser)
    parser.add_argument("--applications", nargs="+", choices=APPLICATIONS, default=list(APPLICATIONS))
    parser.add_argument("--count", type=int, default=8, help="prompts or recordings to time and compare on")
    parser.add_argument("--io-binding", action="store_true", help="as optimum has it by default on a GPU")
    parser.set_defaults(peers=False)
    arguments = parser.parse_args()
    mend_optimum()
    torch.set_num_threads(1)  # its idle threads would take a core from onnxruntime
    rows, failed = [], False
    with results_folder(arguments.keep, "") as keep:
        for name in arguments.applications:
            for label, files in replaced_files(APPLICATIONS[name], arguments, keep):
                found = files and attempt(f"{name}: {label}", measure, APPLICATIONS[name], files, arguments)
                failed |= not found
                for batch, cells in (found or {1: {"Same texts": cell(None)}}).items():
                    rows.append({"Model": name, "Tool": label, "Batch": str(batch)} | cells)
                    print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    print(f"Speed of `generate` over the original on {describe_machine()}.\n\n{markdown_table(rows)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
