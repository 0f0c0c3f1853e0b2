"""The bytes of real files, for Magika. They come from installed libraries, so they vary between installs."""

import os
import sysconfig
from collections import defaultdict
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np

from ..feeds import Draw, Feed, scaled

PACKAGES = ("numpy", "onnx", "skimage")
SKIPPED_FOLDERS = {"__pycache__", "site-packages", "dist-packages"}
FILE_SIZES = range(512, 2_000_000)
EDGE = 1024
PADDING = 256


@cache
def library_files() -> list[Path]:
    """Thinned out, so that the commonest suffixes do not crowd out the rest."""
    found: list[Path] = []
    for root in (sysconfig.get_path("stdlib"), *(str(resources.files(name)) for name in PACKAGES)):
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = sorted(set(subfolders) - SKIPPED_FOLDERS)
            found += (Path(folder, name) for name in sorted(names))
    by_suffix = defaultdict(list)
    for path in found:
        if path.is_file() and path.stat().st_size in FILE_SIZES:
            by_suffix[path.suffix].append(path)
    return [path for alike in by_suffix.values() for path in alike[:: round(len(alike) ** 0.4)]]


def features(content: bytes) -> list[int]:
    """The first and last bytes without surrounding whitespace, padded in the middle."""
    head, tail = content.lstrip()[:EDGE], content.rstrip()[-EDGE:]
    return [*head, *[PADDING] * (2 * EDGE - len(head) - len(tail)), *tail]


def magika_feed(draw: Draw, scale: float) -> Feed:
    contents = [path.read_bytes() for path in draw.take(library_files(), scaled(1, scale))]
    # A long series uses each file again; a random cut makes it another input.
    cut = [content[: int(len(content) * draw.uniform(0.75, 1))] for content in contents]
    return {"bytes": np.array([features(content) for content in cut], np.int32)}
