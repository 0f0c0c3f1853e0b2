"""From the keywords of the API, which may be spelled as on the command line, to `Options`."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from fuser.errors import InputError
from fuser.options import Options
from fuser.reporting.report import Plan

_LISTS = ("skip", "block_ops", "block_nodes", "allow_ops")
_NOT_PLANNED = {"samples", "plan", "verify", "strict"}
_SIZING = ("shape", "samples", "fix_shape")
_KINDS: dict[str, tuple[Any, str]] = {
    "target": (str, "a name"),
    "precision": (str, "a name"),
    "plan": (str | os.PathLike, "a path"),
    "tolerance": (Real, "a number"),
    "opset": (Integral, "a whole number"),
    "threads": (Integral, "a whole number"),
} | {each.name: (Integral, "True or False") for each in fields(Options) if each.type is bool}


def parse_options(
    keywords: Mapping[str, Any], allowed: Iterable[str] = (), defaults: Mapping[str, Any] | None = None
) -> Options:
    """None stands for an option's default. `allowed` narrows the options to those that a caller heeds."""
    known = list(allowed) or [each.name for each in fields(Options)]
    given = {}
    for name, value in (*(defaults or {}).items(), *keywords.items()):
        if name not in known:
            raise InputError.unknown("option", name, known)
        if value is not None:
            given[name] = _parse(name, value)
    return Options(**given)


def planned_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the `plan` among the keywords was made with. They are the defaults of its replay."""
    if keywords.get("plan") is None:
        return {}
    path = Path(_parse("plan", keywords["plan"]))
    planned = {name: each for name, each in Plan.read(path).options.items() if name != "threads"}
    if foreign := planned.keys() & _NOT_PLANNED:
        raise InputError(f"{path}: a plan cannot set {', '.join(sorted(foreign))}")
    sized = planned.get("shape") or any(keywords.get(name) is not None for name in _SIZING)
    if planned.get("fix_shape") and not sized:
        raise InputError(f"{path}: this plan fixes the input sizes, so give its --shape or --samples again")
    return planned


def listed(items: Any) -> list[Any]:
    """A list of a list, of a single item, or of names separated by commas."""
    if isinstance(items, str):
        return [name.strip() for name in items.split(",") if name.strip()]
    return list(items) if isinstance(items, Iterable) else [items]


def _parse(name: str, value: Any) -> Any:
    if name in _LISTS:
        return tuple(str(getattr(item, "name", item)) for item in listed(value))
    if name == "shape":
        return _shapes(value)
    if name == "metric" and not (isinstance(value, str) or callable(value)):
        raise InputError(f"metric must be a name or a function, not {value!r}")
    if name in _KINDS and not isinstance(value, _KINDS[name][0]):
        raise InputError(f"{name} must be {_KINDS[name][1]}, not {value!r}")
    return int(value) if name in ("opset", "threads") else value


def _shapes(given: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping):
        given = dict(str(item).rpartition("=")[::2] for item in listed(given))
    shapes = {}
    for name, sizes in given.items():
        spelled = sizes if isinstance(sizes, str) else "x".join(map(str, listed(sizes)))
        if not name or not re.fullmatch(r"([0-9]{1,18}(x[0-9]{1,18})*)?", spelled):
            raise InputError("--shape takes an input's name and its sizes, as in x=1x3x640x640")
        shapes[name] = tuple(map(int, re.findall("[0-9]+", spelled)))
    return shapes
