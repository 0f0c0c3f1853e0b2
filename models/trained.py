"""A trained model with its inputs."""

from dataclasses import dataclass
from pathlib import Path

from .agreement import Agreement
from .feeds import FeedSource
from .sources import Source


@dataclass(frozen=True, kw_only=True)
class ZooModel(FeedSource):
    source: Source
    agreement: Agreement | None = None

    def path(self) -> Path:
        return self.source.path()
