"""A trained model with its inputs, and what it takes to keep its answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from .agreement import Agreement, Run, accuracy
from .feeds import Draw, FeedSource
from .sources import Source

ACCURACY_KEPT = 0.99


@dataclass(frozen=True, kw_only=True)
class ZooModel(FeedSource):
    source: Source
    agreement: Agreement | None = None
    floor: float = -inf
    """The least agreement at which answers count as kept."""
    ceiling: float = inf
    """The most, where the measure is a divergence."""
    int4_ceiling: float | None = None
    make_labels: Callable[[Draw, float], list[int]] | None = None
    usage: FeedSource | None = None
    """For a decoder, the mix of prompts and cached steps that an application would record."""

    def path(self) -> Path:
        return self.source.path()

    def labels(self, count: int, seed: int = 0, scale: float = 1) -> list[int] | None:
        """The true class of every row of the same `feeds`, where it is known."""
        if self.make_labels is None:
            return None
        return [label for index in range(count) for label in self.make_labels(Draw(seed, index), scale)]

    def kept(
        self, expected: Run, actual: Run, labels: Sequence[int] | None = None, *, int4: bool = False
    ) -> bool:
        """Whether agreement is within its bounds and, given labels, accuracy is nearly the original's."""
        ceiling = self.int4_ceiling if int4 and self.int4_ceiling is not None else self.ceiling
        if self.agreement is None or (self.floor, ceiling) == (-inf, inf):
            raise ValueError("this model has no criterion for its answers")
        accurate = labels is None or accuracy(actual, labels) >= ACCURACY_KEPT * accuracy(expected, labels)
        return accurate and self.floor <= self.agreement(expected, actual) <= ceiling
