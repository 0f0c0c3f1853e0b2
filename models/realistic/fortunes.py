"""Real English: the quotations in Debian's `fortunes`."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from ..feeds import Array, Draw, Feed, scaled
from ..sources import FetchError, Source
from .english import pick
from .tokens import load_tokenizer

FOLDER = Path("/usr/share/games/fortunes")
NOT_PROSE = {"ascii-art", "translate-me"}
LENGTHS = range(40, 501)


@cache
def fortunes() -> list[str]:
    files = [path for path in sorted(FOLDER.glob("*.u8")) if path.stem not in NOT_PROSE]
    if not files:
        raise FetchError("the texts are missing: apt-get install fortunes")
    entries = (entry for path in files for entry in path.read_text(encoding="utf-8").split("\n%\n"))
    # A backspace overstrikes the character before it.
    texts = (" ".join(re.sub(".\b", "", entry).split()) for entry in entries)
    return list(dict.fromkeys(text for text in texts if len(text) in LENGTHS))


def encode(tokenizer: Source, text: str) -> list[int]:
    return list(load_tokenizer(tokenizer).encode(text).ids)


def running_text(tokenizer: Source, draw: Draw, length: int) -> Array:
    """A batch of one: the first `length` tokens of quotations that follow each other."""
    share, text = draw.share(fortunes()), ""
    while len(ids := encode(tokenizer, text)) <= length:
        text += pick(draw, share) + "\n\n"
    return np.array([ids[:length]], np.int64)


def masked(rows: list[list[int]]) -> Feed:
    """Rows padded with zeros to the longest."""
    width = max(map(len, rows))
    ids = np.array([row + [0] * (width - len(row)) for row in rows], np.int64)
    mask = np.arange(width) < np.array([[len(row)] for row in rows])
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def padded_feed(tokenizer: Source, draw: Draw, scale: float) -> Feed:
    return masked([encode(tokenizer, text) for text in draw.take(fortunes(), scaled(8, scale))])


def unpadded_feed(tokenizer: Source, draw: Draw, scale: float, *, batch: int = 8, prefix: str = "") -> Feed:
    """Rows of 64 tokens each: enough quotations, cut short but for the closing token."""
    rows = []
    for text in draw.take(fortunes(), scaled(batch, scale)):
        while len(ids := encode(tokenizer, prefix + text)) < 64:
            text += " " + pick(draw, draw.share(fortunes()))
        rows.append(ids[:63] + ids[-1:])
    return masked(rows)


def bert_feed(tokenizer: Source, draw: Draw, scale: float) -> Feed:
    feed = padded_feed(tokenizer, draw, scale)
    return feed | {"token_type_ids": np.zeros_like(feed["input_ids"])}
