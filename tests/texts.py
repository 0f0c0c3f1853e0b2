"""A tokenizer for the tests: the word `wN` is the token N."""

import json
from pathlib import Path

SPECIAL = {"[UNK]": 0, "[PAD]": 1, "[CLS]": 2, "[SEP]": 3}
PAD, CLS, SEP = 1, 2, 3


def text(*ids):
    return " ".join(f"w{each}" for each in ids)


def save_tokenizer(folder, size=512, wraps=True, **settings):
    """If it `wraps`, a text gets [CLS] before it and [SEP] after it."""
    vocabulary = SPECIAL | {text(each): each for each in range(len(SPECIAL), size)}
    wrapper = {"type": "BertProcessing", "cls": ["[CLS]", CLS], "sep": ["[SEP]", SEP]}
    spec = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": wrapper if wraps else None,
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (path := Path(folder, "tokenizer.json")).write_text(json.dumps(spec | settings))
    return path
