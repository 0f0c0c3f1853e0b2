"""Seeded model inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Feed = dict[str, Array]
type Rng = np.random.Generator

SHARES = 4


class Draw(np.random.Generator):
    """The randomness of one input. Real data is split into SHARES, so seeds 0 to 3 have none in common."""

    def __init__(self, seed: int, index: int) -> None:
        super().__init__(np.random.PCG64([seed, index]))
        self.seed, self.index = seed, index

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.seed % SHARES :: SHARES]

    def take[Item](self, items: Sequence[Item], count: int) -> list[Item]:
        """This input's items from the shuffled share. None repeats until the series has used them all."""
        share = self.share(items)
        order = np.random.default_rng(self.seed).permutation(len(share))
        return [share[i] for i in order.take(self.index * count + np.arange(count), mode="wrap").tolist()]


@dataclass(frozen=True, kw_only=True)
class FeedSource:
    make_feed: Callable[[Draw, float], Feed]

    def feeds(self, count: int, seed: int = 0, scale: float = 1) -> list[Feed]:
        """The first `count` inputs of the endless series that `seed` names.

        `scale` multiplies an image's sides or a sequence's length; where those are fixed, the batch.
        """
        return [self.make_feed(Draw(seed, index), scale) for index in range(count)]


def scaled(size: int, scale: float, multiple: int = 1) -> int:
    return max(1, round(size * scale / multiple)) * multiple


def save_feeds(feeds: list[Feed], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, feed in enumerate(feeds):
        # Fixed-width strings, unlike object arrays, load without pickle.
        arrays = {name: value.astype(str) if value.dtype == object else value for name, value in feed.items()}
        np.savez_compressed(folder / f"{index:04}.npz", allow_pickle=False, **arrays)


def load_feeds(folder: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]
