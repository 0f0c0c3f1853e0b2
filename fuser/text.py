"""Names, numbers and records as text."""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any


def printable(text: str) -> str:
    """Spell out control characters, with which a name in a model could steer a terminal or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def bytes_text(size: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.2f} {unit}"
    return f"{size:.0f} B"


def milliseconds_text(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def to_json(record: Any) -> str:
    """Strict JSON, which has no word for these: an infinity becomes the largest float, and NaN null."""
    return json.dumps(_plain(record), indent=2, default=str) + "\n"


def _plain(item: Any) -> Any:
    if is_dataclass(item):
        item = vars(item)
    elif hasattr(item, "tolist"):  # from numpy
        item = item.tolist()
    if isinstance(item, Mapping):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    if isinstance(item, float) and not math.isfinite(item):
        return None if math.isnan(item) else math.copysign(sys.float_info.max, item)
    return item
