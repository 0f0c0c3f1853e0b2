"""Turns text into token ids, with Hugging Face's tokenizer.json."""

import json
from pathlib import Path
from typing import Any

import onnx_ir as ir

from fuser.errors import InputError
from fuser.options import Options
from fuser.samples.selection import beside, regular
from fuser.samples.stored import reading

_PAD_TOKENS = ("[PAD]", "<pad>")


class Tokenizer:
    """Encodes one text at a time, with its special tokens and without padding."""

    def __init__(self, model: ir.Model, options: Options, length: int | None, longest: int) -> None:
        """Texts are cut to `length` tokens if it is given, and else to `longest` or the tokenizer's limit."""
        self._path = path = _located(model, options)
        extra = path.with_name("tokenizer_config.json")
        self.files = [path, *([extra] if extra.is_file() else [])]
        spec, config = _read(path), _read(extra) if extra.is_file() else {}
        try:
            padding, truncation = spec.get("padding") or {}, spec.get("truncation") or {}
            limits = truncation.get("max_length"), config.get("model_max_length"), longest
            cut = {"max_length": length or int(min(filter(None, limits))), "strategy": "LongestFirst"}
            self._encoder = _built(
                spec | {"padding": None, "truncation": cut | {"direction": "Right", "stride": 0}}
            )
            named = config.get("pad_token")
            tokens = [named.get("content") if isinstance(named, dict) else named, *_PAD_TOKENS]
            ids = [padding.get("pad_id"), *map(self._encoder.token_to_id, filter(None, tokens))]
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{path}: not a tokenizer.json that `tokenizers` reads ({error})") from error
        self.pad_id: int = next((each for each in ids if each is not None), 0)
        """Any token will do where there is none for padding, since the mask hides it."""
        self.pads_left = str(config.get("padding_side", padding.get("direction"))).lower() == "left"

    def encode(self, label: str, text: str) -> list[int]:
        try:
            return list(self._encoder.encode(text).ids)
        except Exception as error:
            raise InputError(f"{label}: {self._path} cannot encode it ({error})") from error


def _located(model: ir.Model, options: Options) -> Path:
    if options.tokenizer is not None:
        given = Path(options.tokenizer)
        return regular(given / "tokenizer.json" if given.is_dir() else given)
    if (found := beside(model, "tokenizer.json")) is None:
        raise InputError(
            "text needs a tokenizer, and there is no tokenizer.json beside the model; "
            "give --tokenizer, or use --preprocess"
        )
    return found


def _read(path: Path) -> Any:
    with reading(path):
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"not the JSON of a tokenizer ({error})") from error


def _built(spec: dict[str, Any]) -> Any:
    import tokenizers

    built: Any = tokenizers.Tokenizer.from_str(json.dumps(spec))
    # From version 1, only a compiled tokenizer encodes. transformers 4 needs an older one.
    return built.compile() if hasattr(built, "compile") else built
