"""The bytes of real files, for Magika. They come from installed libraries, so they vary between installs."""

import os
import sysconfig
from collections import Counter
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np

from ..feeds import Array, Feed, Rng, scaled

PACKAGES = ("numpy", "onnx", "skimage")
SKIPPED_FOLDERS = {"__pycache__", "site-packages", "dist-packages"}
FILE_SIZES = range(512, 2_000_000)
EDGE = 1024
PADDING = 256


@cache
def library_files() -> tuple[list[Path], Array]:
    """Files, and probabilities that keep the commonest suffixes from crowding out the rest."""
    found: list[Path] = []
    for root in (sysconfig.get_path("stdlib"), *(str(resources.files(name)) for name in PACKAGES)):
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = sorted(set(subfolders) - SKIPPED_FOLDERS)
            found += (Path(folder, name) for name in sorted(names))
    paths = [path for path in found if path.is_file() and path.stat().st_size in FILE_SIZES]
    counts = Counter(path.suffix for path in paths)
    weights = np.array([counts[path.suffix] ** -0.6 for path in paths])
    return paths, weights / weights.sum()


def features(content: bytes) -> list[int]:
    """The first and last bytes without surrounding whitespace, padded in the middle."""
    head, tail = content.lstrip()[:EDGE], content.rstrip()[-EDGE:]
    return [*head, *[PADDING] * (2 * EDGE - len(head) - len(tail)), *tail]


def some_content(rng: Rng) -> bytes:
    paths, probabilities = library_files()
    content = paths[rng.choice(len(paths), p=probabilities)].read_bytes()
    # Files of rare types come up repeatedly; a random cut makes each draw a different input.
    return content[: int(len(content) * rng.uniform(0.75, 1))]


def magika_feed(rng: Rng, scale: float) -> Feed:
    return {"bytes": np.array([features(some_content(rng)) for _ in range(scaled(1, scale))], np.int32)}
