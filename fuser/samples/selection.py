"""Finds the user's files, and picks from them where there are many."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.meta import FOLDER
from fuser.text import counted

_STRAY_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir"}
_NOTICES = re.compile(r"(readme|licen[cs]e)(\.(txt|md|rst))?")


class Amounts(NamedTuple):
    """The most that is picked of each kind of samples."""

    files: int
    """Pictures, or results of `--preprocess`."""
    lines: int
    """Of text, for an encoder."""
    prompts: int
    """Lines of text, for a decoder."""


ENOUGH = Amounts(files=128, lines=256, prompts=32)
"""To calibrate on, and to judge by."""
FEW = ENOUGH._replace(files=16, prompts=1)
"""For a profile, which runs only the first sample. All lines stay, since their number sets the batch size."""


def files_under(folder: Path) -> list[str]:
    """The files in a folder and its sub-folders, in order, but for hidden ones and the usual strays."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # links may lead in a circle
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_stray(name))
        wanted = (name for name in names if not _is_stray(name) and not _NOTICES.fullmatch(name.lower()))
        found += [os.path.join(parent, name) for name in wanted]
    return sorted(found)


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _STRAY_NAMES


def _unreadable(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {error.strerror}") from error


def suffix(path: str | Path) -> str:
    return os.path.splitext(path)[1].lower()


def regular(path: str | Path) -> Path:
    """The path, if it is a file. Opening a named pipe would never end."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: {'not a regular file' if os.path.exists(path) else 'no such file'}")
    return Path(path)


def picked[T](items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of the items, in their order: at random, but the same on every run."""
    return [items[index] for index in sorted(drawn(len(items), most))]


def drawn(total: int, most: int) -> list[int]:
    """Up to `most` indices below `total`, in a seeded random order."""
    return list(map(int, np.random.default_rng(0).choice(total, min(total, most), replace=False)))


def share(used: int, total: int, noun: str) -> str:
    """As in "128 of 1,000 pictures"."""
    return counted(total, noun) if used == total else f"{used:,} of {counted(total, noun)}"


def batches[T](items: Sequence[T], size: int, full: bool) -> list[list[T]]:
    """The items in groups. If these must be `full`, the last one starts over with the first items."""
    end = len(items) + (-len(items) % size if full else 0)
    return [
        [items[index % len(items)] for index in range(start, min(start + size, end))]
        for start in range(0, len(items), size)
    ]


def batch_label(first: object, size: int) -> str:
    """What messages call a batch, given the name of its first file or line."""
    return str(first) if size == 1 else f"the batch that starts at {first}"


def beside(model: ir.Model, name: str) -> Path | None:
    """The file of this name beside the model's. Repositories on the hub keep the model in `onnx/`."""
    if (folder := FOLDER.get(model)) is None:
        return None
    folders = [folder, *([folder.absolute().parent] if folder.absolute().name == "onnx" else [])]
    return next((each / name for each in folders if (each / name).is_file()), None)
