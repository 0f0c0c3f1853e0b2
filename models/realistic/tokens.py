"""Tokenized English, for language models."""

import json
from functools import cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..feeds import Array, Feed, Rng, scaled
from ..sources import Source
from .english import passage

MAX_POSITIONS = 512


@cache
def load_tokenizer(source: Source) -> Any:
    settings = json.loads(source.path().read_bytes()) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    # From version 1, only a compiled tokenizer encodes; transformers still installs an older one.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def token_ids(tokenizer: Source, rng: Rng, length: int) -> Array:
    """A batch of one passage, cut to `length` tokens but for its closing one."""
    length = min(length, MAX_POSITIONS)
    ids = list(load_tokenizer(tokenizer).encode(passage(rng, length)).ids)
    return np.array([ids[: length - 1] + ids[-1:]], np.int64)


def encoder_feed(tokenizer: Source, rng: Rng, scale: float) -> Feed:
    ids = token_ids(tokenizer, rng, scaled(128, scale))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def decoder_feed(tokenizer: Source, rng: Rng, scale: float) -> Feed:
    ids = token_ids(tokenizer, rng, scaled(64, scale))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
