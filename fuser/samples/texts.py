"""Samples from files with a text on each line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError, RunError
from fuser.graph.queries import dims, name_of, required_inputs
from fuser.options import Options
from fuser.runtime import Runtime
from fuser.samples.selection import Amounts, batch_label, batches, drawn, regular, share
from fuser.samples.stored import Dataset, Spool, reading
from fuser.samples.tokenizer import Tokenizer
from fuser.samples.tokens import TokenInputs, takes_ids
from fuser.text import counted

_LONGEST_TEXT, _LONGEST_PROMPT = 512, 256  # tokens
_LONGEST_LINE = 2**16  # characters
_LARGEST_BATCH, _ENOUGH_BATCHES = 8, 16
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


class _Line(NamedTuple):
    file: str
    number: int
    text: str

    @property
    def label(self) -> str:
        return f"{self.file}, line {self.number}"


def takes_text(model: ir.Model) -> bool:
    return any(
        takes_ids(value) or value.dtype == ir.DataType.STRING for value in required_inputs(model.graph)
    )


def from_texts(
    files: Sequence[str], most: Amounts, model: ir.Model, options: Options, runtime: Runtime
) -> Dataset:
    match required_inputs(model.graph):
        case [value] if value.dtype == ir.DataType.STRING:
            return _as_strings(files, most.lines, value, options)
    inputs = TokenInputs(model, options)
    if inputs.caches:
        return _for_decoder(files, most.prompts, inputs, model, options, runtime)
    return _for_encoder(files, most.lines, inputs, model, options)


def _as_strings(files: Sequence[str], most: int, value: ir.Value, options: Options) -> Dataset:
    """For a model that holds its own tokenizer."""
    options.refuse(["tokenizer"], f"does not apply: {value.name!r} takes the text as it is")
    lines, total = _picked_lines(files, most)
    shape = options.shape.get(name_of(value), dims(value))
    sizes = [1] if shape is None else [size if isinstance(size, int) else 1 for size in shape]
    spool, samples = Spool(), []
    for batch in batches(lines, max(1, int(np.prod(sizes))), full=True):
        texts = np.resize(np.array([line.text for line in batch], object), sizes)
        samples.append(spool.sample(batch_label(batch[0].label, len(batch)), {name_of(value): texts}))
    return Dataset(samples, share(len(lines), total, "line"), list(map(Path, files)))


def _for_encoder(
    files: Sequence[str], most: int, inputs: TokenInputs, model: ir.Model, options: Options
) -> Dataset:
    tokenizer = Tokenizer(model, options, inputs.length, _LONGEST_TEXT)
    lines, total = _picked_lines(files, most)
    rows = _encoded(lines, tokenizer)
    if inputs.length and (needed := max(map(len, rows.values()))) > inputs.length:
        raise InputError(
            f"a length of {inputs.length} is too short for text: the tokenizer adds {needed} special tokens"
        )
    # Without a mask, padding would change the answers.
    size = inputs.batch or (
        min(max(len(rows) // _ENOUGH_BATCHES, 2), _LARGEST_BATCH) if inputs.has_mask else 1
    )
    spool, samples = Spool(), []
    for batch in batches(list(rows), size, full=inputs.batch is not None):
        feed = inputs.padded([rows[line] for line in batch], tokenizer.pad_id, tokenizer.pads_left)
        samples.append(spool.sample(batch_label(batch[0].label, len(batch)), feed))
    description = f"{share(len(rows), total, 'line')} (in batches of {size})"
    return Dataset(samples, description, [*map(Path, files), *tokenizer.files])


def _for_decoder(
    files: Sequence[str], most: int, inputs: TokenInputs, model: ir.Model, options: Options, runtime: Runtime
) -> Dataset:
    length = None if inputs.length == 1 else inputs.length
    tokenizer = Tokenizer(model, options, length, _LONGEST_PROMPT)
    lines, total = _picked_lines(files, most)
    rows, spool, samples, steps = _encoded(lines, tokenizer), Spool(), [], 0
    try:
        session = runtime.load(model, optimized=False)
    except RunError as error:
        raise InputError(f"text needs the model to fill its cache, and it does not load: {error}") from error
    for line, tokens in rows.items():
        try:
            for call in inputs.decoded(line.label, tokens, session):
                samples.append(spool.sample(line.label, call.feed))
                steps += call.is_step
        except RunError as error:
            raise InputError(f"{line.label}: the model fails on this sample: {error}") from error
    calls = f"{counted(len(samples) - steps, 'prompt')} and {counted(steps, 'cached step')}"
    return Dataset(
        samples, f"{share(len(rows), total, 'line')} ({calls})", [*map(Path, files), *tokenizer.files]
    )


def _encoded(lines: Sequence[_Line], tokenizer: Tokenizer) -> dict[_Line, list[int]]:
    rows = {line: ids for line in lines if (ids := tokenizer.encode(line.label, line.text))}
    if not rows:
        raise InputError(f"{lines[0].file}: the tokenizer finds no token in it")
    return rows


def _picked_lines(files: Sequence[str], most: int) -> tuple[list[_Line], int]:
    """Up to `most` lines, and how many there are. The files are read twice, and never held in memory."""
    if not (total := sum(1 for _ in _lines(files))):
        raise InputError(f"{files[0]}: there is no text in it")
    wanted = set(drawn(total, most))
    lines = [
        _Line(file, number, text[:_LONGEST_LINE].rstrip("\n"))
        for index, (file, number, text) in enumerate(_lines(files))
        if index in wanted
    ]
    if odd := next((line for line in lines if _NOT_UTF8.search(line.text)), None):
        raise InputError(f"{odd.label}: this is not UTF-8 text; save the file as UTF-8")
    return lines, total


def _lines(files: Sequence[str]) -> Iterator[tuple[str, int, str]]:
    """The lines that are not blank."""
    for file in files:
        with (
            reading(path := regular(file)),
            path.open(encoding="utf-8-sig", errors="surrogateescape") as lines,
        ):
            yield from ((file, number, text) for number, text in enumerate(lines, 1) if not text.isspace())
