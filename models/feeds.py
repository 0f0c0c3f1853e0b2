"""Seeded model inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Feed: TypeAlias = dict[str, Array]
Rng: TypeAlias = np.random.Generator


@dataclass(frozen=True, kw_only=True)
class FeedSource:
    make_feed: Callable[[Rng, float], Feed]

    def feeds(self, count: int, seed: int = 0, scale: float = 1) -> list[Feed]:
        """The first `count` inputs of the endless series that `seed` names.

        `scale` multiplies an image's sides or a sequence's length; where those are fixed, the batch.
        """
        return [self.make_feed(np.random.default_rng([seed, index]), scale) for index in range(count)]


def scaled(size: int, scale: float, multiple: int = 1) -> int:
    return max(1, round(size * scale / multiple)) * multiple


def save_feeds(feeds: list[Feed], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, feed in enumerate(feeds):
        # Fixed-width strings, unlike object arrays, load without pickle.
        arrays = {name: value.astype(str) if value.dtype == object else value for name, value in feed.items()}
        np.savez_compressed(folder / f"{index:04}.npz", allow_pickle=False, **arrays)
